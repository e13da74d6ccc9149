//! One account and region, with a client for each service made on first use.

#[cfg(feature = "logins")]
mod login;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, ConfigLoader, Region, SdkConfig};
use aws_smithy_runtime::client::defaults::default_http_client_plugin_v2;
use aws_smithy_runtime_api::client::http::{HttpClient, SharedHttpClient, http_client_fn};
use aws_smithy_runtime_api::client::runtime_components::RuntimeComponentsBuilder;
use aws_smithy_runtime_api::client::runtime_plugin::RuntimePlugin;
use headcount_engine::{CALL_TIMEOUT, Clock, SystemClock};
use headcount_store::lock;

use crate::call::counting;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Leaves time for a second attempt.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(6);
/// Inside the engine's limit, so that the failure names the call.
const OPERATION_TIMEOUT: Duration = Duration::from_secs(CALL_TIMEOUT.as_secs() - 1);

/// Makes queues, fleets and stores. Clones share their connections and caches, so keep one for the process.
#[derive(Clone)]
pub struct Aws(Arc<Shared>);

struct Shared {
    config: SdkConfig,
    clock: Arc<dyn Clock>,
    clients: Clients,
    other_regions: Mutex<BTreeMap<String, Aws>>,
}

impl Aws {
    /// Follows the standard variables, files and roles. A missing region or credential fails the first call.
    pub async fn load() -> Self {
        #[cfg(feature = "logins")]
        let config = login::load(None, None).await;
        #[cfg(not(feature = "logins"))]
        let config = loader().load().await;
        Self::new(config)
    }

    /// As [`Aws::load`], with a profile or a region that comes before the environment's, as the AWS CLI's flags do.
    /// A profile that does not exist is `Missing`.
    #[cfg(feature = "logins")]
    pub async fn load_as(profile: Option<&str>, region: Option<&str>) -> Result<Self, headcount_core::Failure> {
        if let Some(name) = profile {
            login::check_exists(name).await?;
        }
        Ok(Self::new(login::load(profile, region).await))
    }

    /// Adds time limits, retries and one HTTP client for all services, where `config` has none of its own.
    pub fn new(config: SdkConfig) -> Self {
        let limits = TimeoutConfig::builder()
            .connect_timeout(CONNECT_TIMEOUT)
            .operation_attempt_timeout(ATTEMPT_TIMEOUT)
            .operation_timeout(OPERATION_TIMEOUT);
        let own_limits = config.timeout_config().map(TimeoutConfig::to_builder).unwrap_or_default();
        let complete = config
            .to_builder()
            .timeout_config(own_limits.take_unset_from(limits).build())
            .retry_config(config.retry_config().cloned().unwrap_or_else(RetryConfig::standard))
            .http_client(counting(config.http_client().unwrap_or_else(http_client)));
        Self::from_complete(complete.build(), Arc::new(SystemClock))
    }

    /// For an engine whose clock is not the system's. Caches and metric windows follow it.
    pub fn with_clock(self, clock: Arc<dyn Clock>) -> Self {
        Self::from_complete(self.config().clone(), clock)
    }

    fn from_complete(config: SdkConfig, clock: Arc<dyn Clock>) -> Self {
        Self(Arc::new(Shared { config, clock, clients: Clients::default(), other_regions: Mutex::default() }))
    }

    /// For clients of other services. Its time limits are too short for a long poll.
    pub fn config(&self) -> &SdkConfig {
        &self.0.config
    }

    pub(crate) fn in_region(&self, region: &str) -> Self {
        if self.config().region().is_some_and(|own| own.as_ref() == region) {
            return self.clone();
        }
        let make = || {
            let config = self.config().to_builder().region(Region::new(region.to_owned())).build();
            Self::from_complete(config, Arc::clone(&self.0.clock))
        };
        lock(&self.0.other_regions).entry(region.to_owned()).or_insert_with(make).clone()
    }

    pub fn now(&self) -> jiff::Timestamp {
        self.0.clock.now()
    }
}

fn loader() -> ConfigLoader {
    aws_config::defaults(BehaviorVersion::latest()).http_client(http_client())
}

/// The SDK's own client, proxy variables and all. Wrapped, it loads the system's certificates at the first call
/// instead of checking them anew for each service's client.
fn http_client() -> SharedHttpClient {
    let client = default_http_client_plugin_v2(BehaviorVersion::latest())
        .and_then(|plugin| plugin.runtime_components(&RuntimeComponentsBuilder::new("headcount")).http_client())
        .expect("the SDK is built with its default HTTPS client");
    http_client_fn(move |settings, components| client.http_connector(settings, components))
}

fn one_attempt(config: &SdkConfig) -> SdkConfig {
    config.to_builder().retry_config(RetryConfig::disabled()).build()
}

macro_rules! clients {
    ($($(#[$only:meta])? $name:ident: $sdk:ident $(with $adjust:ident)?;)*) => {
        #[derive(Default)]
        struct Clients {
            $($(#[$only])? $name: OnceLock<$sdk::Client>,)*
        }

        impl Aws {
            $($(#[$only])?
            pub fn $name(&self) -> &$sdk::Client {
                self.0.clients.$name.get_or_init(|| {
                    let config = self.config();
                    $(let config = &$adjust(config);)?
                    $sdk::Client::new(config)
                })
            })*
        }
    };
}

// A client named `_once` never retries: it is for calls that are unsafe to repeat, or not worth repeating.
clients! {
    sqs_client: aws_sdk_sqs;
    sqs_client_once: aws_sdk_sqs with one_attempt;
    dynamodb_client: aws_sdk_dynamodb;
    #[cfg(feature = "cloudwatch")] cloudwatch_client: aws_sdk_cloudwatch;
    #[cfg(feature = "autoscaling")] autoscaling_client: aws_sdk_autoscaling;
    #[cfg(feature = "autoscaling")] autoscaling_client_once: aws_sdk_autoscaling with one_attempt;
    #[cfg(feature = "ecs")] ecs_client: aws_sdk_ecs;
    #[cfg(feature = "s3")] s3_client: aws_sdk_s3;
    #[cfg(feature = "ssm")] ssm_client: aws_sdk_ssm;
    #[cfg(feature = "secrets")] secrets_manager_client: aws_sdk_secretsmanager;
}
