//! Signs in with a profile as the AWS CLI would, where the SDK's default chain does otherwise.
//!
//! That chain puts the environment's keys before a profile that was asked for, goes on to the machine's role when a
//! profile is misspelt, knows nothing of MFA, and gives a `credential_process` five seconds.

use std::sync::Mutex;
use std::time::Duration;

use aws_config::credential_process::CredentialProcessProvider;
use aws_config::profile::{Profile, ProfileFileCredentialsProvider, ProfileSet};
use aws_config::provider_config::ProviderConfig;
use aws_config::{Region, SdkConfig};
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{self, ProvideCredentials, SharedCredentialsProvider, future};
use headcount_core::Failure;
use headcount_core::redact::quoted;

use super::{http_client, loader, lock};

/// Time for a person to answer a prompt, or to touch a key.
const PROMPT_TIME: Duration = Duration::from_secs(120);
/// Profiles may name each other in a loop.
const MAX_CHAIN: usize = 16;
const NAMES_LISTED: usize = 12;

pub(super) async fn load(flagged_profile: Option<&str>, region: Option<&str>) -> SdkConfig {
    let named = flagged_profile.map(str::to_owned);
    let named = named.or_else(|| variable("AWS_PROFILE")).or_else(|| variable("AWS_DEFAULT_PROFILE"));
    let mut loader = loader();
    if let Some(name) = &named {
        loader = loader.profile_name(name);
    }
    if let Some(region) = region {
        loader = loader.region(Region::new(region.to_owned()));
    }
    let config = loader.load().await;

    let has_keys = variable("AWS_ACCESS_KEY_ID").is_some();
    if has_keys && flagged_profile.is_none() {
        return config;
    }
    let login = Login {
        must_exist: named.is_some(),
        profile: named.unwrap_or_else(|| "default".to_owned()),
        settings: ProviderConfig::without_region()
            .with_region(config.region().cloned())
            .with_use_fips(config.use_fips())
            .with_use_dual_stack(config.use_dual_stack())
            .with_http_client(http_client()),
        machine: config.credentials_provider().filter(|_| !has_keys),
        first: Mutex::default(),
    };
    login.prompt().await;
    config.into_builder().credentials_provider(SharedCredentialsProvider::new(login)).build()
}

pub(super) async fn check_exists(name: &str) -> Result<(), Failure> {
    let profiles = profiles().await.map_err(Failure::refused)?;
    undefined(&profiles, name).map_or(Ok(()), |problem| Err(Failure::missing(problem)))
}

fn undefined(profiles: &ProfileSet, name: &str) -> Option<String> {
    if profiles.get_profile(name).is_some() {
        return None;
    }
    let mut known: Vec<&str> = profiles.profiles().collect();
    known.sort_unstable();
    known.truncate(NAMES_LISTED);
    let fix = if known.is_empty() {
        "make it with `aws configure`".to_owned()
    } else {
        format!("use one of: {}", known.join(", "))
    };
    Some(format!("there is no AWS profile {}; {fix}", quoted(name)))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

async fn profiles() -> Result<ProfileSet, String> {
    let loaded = aws_config::profile::load(&Default::default(), &Default::default(), &Default::default(), None).await;
    loaded.map_err(|error| match std::error::Error::source(&error) {
        Some(cause) => format!("the AWS profiles cannot be read: {}", cause.to_string().replace("\n ", "")),
        None => format!("the AWS profiles cannot be read: {error}"),
    })
}

/// Whether the profile, or one that it takes its credentials from, has the key.
fn relies_on(profiles: &ProfileSet, name: &str, key: &str) -> bool {
    let source = |profile: &&Profile| profiles.get_profile(profile.get("source_profile")?);
    let mut chain = std::iter::successors(profiles.get_profile(name), source).take(MAX_CHAIN);
    chain.any(|profile| profile.get(key).is_some() && (key != "mfa_serial" || profile.get("role_arn").is_some()))
}

#[derive(Debug)]
struct Login {
    profile: String,
    must_exist: bool,
    settings: ProviderConfig,
    /// The container's or the instance's role, for a profile that has no credentials of its own.
    machine: Option<SharedCredentialsProvider>,
    /// What [`Login::prompt`] got, until the first call takes it.
    first: Mutex<Option<provider::Result>>,
}

impl Login {
    /// A login that may ask a person something is run before any call, whose time limit it would outlast.
    async fn prompt(&self) {
        let Ok(profiles) = profiles().await else { return };
        if ["credential_process", "mfa_serial"].iter().any(|key| relies_on(&profiles, &self.profile, key)) {
            let answer = tokio::time::timeout(PROMPT_TIME, self.sign_in()).await;
            *lock(&self.first) = answer.ok();
        }
    }

    /// The files are read anew each time, so a daemon picks up a login that has been renewed or mended.
    async fn sign_in(&self) -> provider::Result {
        let profiles = profiles().await.map_err(CredentialsError::invalid_configuration)?;
        if let Some(problem) = undefined(&profiles, &self.profile).filter(|_| self.must_exist) {
            return Err(CredentialsError::invalid_configuration(problem));
        }
        if relies_on(&profiles, &self.profile, "mfa_serial") {
            // The AWS CLI asks for the code, and keeps the session for the next command.
            let command = ["aws", "configure", "export-credentials", "--format", "process", "--profile", &self.profile];
            return CredentialProcessProvider::new(shell_words::join(command)).provide_credentials().await;
        }
        let own =
            ProfileFileCredentialsProvider::builder().configure(&self.settings).profile_name(&self.profile).build();
        match (own.provide_credentials().await, &self.machine) {
            (Err(CredentialsError::CredentialsNotLoaded(_)), Some(machine)) => machine.provide_credentials().await,
            (Err(CredentialsError::CredentialsNotLoaded(_)), None) => Err(CredentialsError::invalid_configuration(
                format!("profile {} has no credentials", quoted(&self.profile)),
            )),
            (answer, _) => answer,
        }
    }
}

impl ProvideCredentials for Login {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        let first = lock(&self.first).take();
        first.map_or_else(|| future::ProvideCredentials::new(self.sign_in()), future::ProvideCredentials::ready)
    }
}
