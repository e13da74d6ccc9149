//! Secrets in SSM Parameter Store and Secrets Manager.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use headcount_config::Secret;
use headcount_core::Failure;
use headcount_core::redact::HIDDEN;
use headcount_core::time::apart;
use jiff::Timestamp;
use secrecy::SecretString;
use tracing::instrument::WithSubscriber;

use crate::{Aws, call, lock};

const GET_PARAMETER: &str = "ssm:GetParameter";
const GET_SECRET: &str = "secretsmanager:GetSecretValue";
/// How long a rotated secret takes to come into use.
const CACHE_TTL: Duration = Duration::from_secs(60);

/// The IAM action that reads this secret, if AWS keeps it.
pub fn action(secret: &Secret) -> Option<&'static str> {
    match secret {
        Secret::Ssm(_) => Some(GET_PARAMETER),
        Secret::SecretsManager(_) => Some(GET_SECRET),
        Secret::Env(_) | Secret::File(_) => None,
    }
}

impl Aws {
    pub fn secrets(&self) -> AwsSecrets {
        AwsSecrets { aws: self.clone(), cache: Mutex::default() }
    }
}

/// Locked while it is fetched, so that pools that share a secret make one call.
type Slot = Arc<tokio::sync::Mutex<Option<(Timestamp, SecretString)>>>;

pub struct AwsSecrets {
    aws: Aws,
    cache: Mutex<HashMap<String, Slot>>,
}

impl AwsSecrets {
    pub async fn reveal(&self, secret: &Secret) -> Result<SecretString, Failure> {
        let (Secret::Ssm(name) | Secret::SecretsManager(name)) = secret else {
            return Err(Failure::refused(format!("AWS does not keep the secret {}", secret.shown())));
        };
        let slot = Arc::clone(lock(&self.cache).entry(secret.to_string()).or_default());
        let mut slot = slot.lock().await;
        if let Some((_, value)) = slot.as_ref().filter(|(at, _)| apart(*at, self.aws.now()) < CACHE_TTL) {
            return Ok(value.clone());
        }
        // The SDK can log a reply's body, and an embedding program's subscriber may well let that through.
        let fetched = self.fetch(secret, name).with_subscriber(tracing::Dispatch::none()).await;
        let text = fetched.map_err(|failure| without_doubtful_name(failure, secret, name))?;
        let value = SecretString::from(text.trim_end_matches(['\r', '\n']));
        *slot = Some((self.aws.now(), value.clone()));
        Ok(value)
    }

    async fn fetch(&self, secret: &Secret, name: &str) -> Result<String, Failure> {
        let aws = self.aws.for_arn(name);
        let text = if matches!(secret, Secret::Ssm(_)) {
            let request = aws.ssm_client().get_parameter().name(name).with_decryption(true);
            call(GET_PARAMETER, name, request.send()).await?.parameter.and_then(|parameter| parameter.value)
        } else {
            let request = aws.secrets_manager_client().get_secret_value().secret_id(name);
            call(GET_SECRET, name, request.send()).await?.secret_string
        };
        text.ok_or_else(|| Failure::refused(format!("the secret {secret} holds no text; store it as a string")))
    }
}

/// The call and AWS's own reply both repeat the name that was asked for, which could be the secret itself.
fn without_doubtful_name(failure: Failure, secret: &Secret, name: &str) -> Failure {
    if secret.shown() == secret.to_string() {
        return failure;
    }
    Failure::new(failure.kind, failure.message.replace(name, HIDDEN))
}
