//! Secrets in SSM Parameter Store and Secrets Manager, beside those in the environment and in files.

use std::sync::Arc;

use headcount_core::config::Secret;
use headcount_core::time::apart;
use headcount_engine::Secrets;

use crate::Aws;

const GET_PARAMETER: &str = "ssm:GetParameter";
const GET_SECRET: &str = "secretsmanager:GetSecretValue";

/// The IAM action that reads this secret, if AWS keeps it.
pub fn action(secret: &Secret) -> Option<&'static str> {
    match secret {
        Secret::Ssm(_) => Some(GET_PARAMETER),
        Secret::SecretsManager(_) => Some(GET_SECRET),
        Secret::Env(_) | Secret::File(_) => None,
    }
}

impl Aws {
    /// Without the `secrets` feature, only the environment and files.
    pub fn secrets(&self) -> Arc<dyn Secrets> {
        #[cfg(feature = "secrets")]
        return Arc::new(remote::Remote { aws: self.clone(), cache: Default::default() });
        #[cfg(not(feature = "secrets"))]
        Arc::new(headcount_engine::LocalSecrets)
    }
}

#[cfg(feature = "secrets")]
mod remote {
    use std::collections::HashMap;
    use std::sync::Mutex;
    use std::time::Duration;

    use headcount_core::Failure;
    use headcount_engine::{LocalSecrets, SecretString, async_trait};
    use jiff::Timestamp;
    use tracing::instrument::WithSubscriber;
    use tracing::subscriber::NoSubscriber;

    use super::*;
    use crate::call;
    use crate::clients::lock;

    /// How long a rotated secret takes to come into use.
    const KEPT: Duration = Duration::from_secs(60);

    /// Locked while it is fetched, so that pools that share a secret make one call.
    type Slot = Arc<tokio::sync::Mutex<Option<(Timestamp, SecretString)>>>;

    pub(super) struct Remote {
        pub aws: Aws,
        pub cache: Mutex<HashMap<String, Slot>>,
    }

    #[async_trait]
    impl Secrets for Remote {
        async fn reveal(&self, secret: &Secret) -> Result<SecretString, Failure> {
            let (Secret::Ssm(name) | Secret::SecretsManager(name)) = secret else {
                return LocalSecrets.reveal(secret).await;
            };
            let slot = Arc::clone(lock(&self.cache).entry(secret.to_string()).or_default());
            let mut slot = slot.lock().await;
            if let Some((_, value)) = slot.as_ref().filter(|(at, _)| apart(*at, self.aws.now()) < KEPT) {
                return Ok(value.clone());
            }
            // The SDK can be told to log replies.
            let text = self.fetch(secret, name).with_subscriber(NoSubscriber::default()).await?;
            let text = text
                .ok_or_else(|| Failure::refused(format!("the secret {secret} holds no text; store it as a string")))?;
            let value = SecretString::from(text.trim_end_matches(['\r', '\n']));
            *slot = Some((self.aws.now(), value.clone()));
            Ok(value)
        }
    }

    impl Remote {
        async fn fetch(&self, secret: &Secret, name: &str) -> Result<Option<String>, Failure> {
            let region = name.strip_prefix("arn:").and_then(|rest| rest.split(':').nth(2));
            let aws = region.map_or_else(|| self.aws.clone(), |region| self.aws.in_region(region));
            if matches!(secret, Secret::Ssm(_)) {
                let request = aws.ssm_client().get_parameter().name(name).with_decryption(true);
                Ok(call(GET_PARAMETER, name, request.send()).await?.parameter.and_then(|parameter| parameter.value))
            } else {
                let request = aws.secrets_manager_client().get_secret_value().secret_id(name);
                Ok(call(GET_SECRET, name, request.send()).await?.secret_string)
            }
        }
    }
}
