//! AWS, loaded on first use. Loading looks for a region and credentials, which may mean asking a metadata address.

#[cfg(feature = "aws")]
use std::sync::Arc;

#[cfg(feature = "aws")]
use headcount_aws::Aws;
use headcount_core::Failure;
use headcount_core::config::Secret;
use headcount_engine::{LocalSecrets, SecretString, Secrets, async_trait};
#[cfg(feature = "aws")]
use tokio::sync::OnceCell;

#[derive(Clone, Default)]
pub(crate) struct LazyAws {
    #[cfg(feature = "aws")]
    aws: Arc<OnceCell<Aws>>,
    #[cfg(any(feature = "asg", feature = "spot-fleet"))]
    ec2: Arc<OnceCell<headcount_ec2::Ec2>>,
    /// Kept for its cache.
    #[cfg(feature = "secrets")]
    secrets: Arc<OnceCell<Arc<dyn Secrets>>>,
}

#[cfg(feature = "aws")]
impl LazyAws {
    pub fn given(aws: Aws) -> Self {
        let lazy = Self::default();
        let _ = lazy.aws.set(aws);
        lazy
    }

    pub async fn get(&self) -> &Aws {
        self.aws.get_or_init(|| Box::pin(Aws::load())).await
    }

    #[cfg(any(feature = "asg", feature = "spot-fleet"))]
    pub async fn ec2(&self) -> &headcount_ec2::Ec2 {
        self.ec2.get_or_init(|| async { headcount_ec2::Ec2::new(self.get().await) }).await
    }
}

#[async_trait]
impl Secrets for LazyAws {
    async fn reveal(&self, secret: &Secret) -> Result<SecretString, Failure> {
        #[cfg(feature = "secrets")]
        if matches!(secret, Secret::Ssm(_) | Secret::SecretsManager(_)) {
            use tracing::instrument::WithSubscriber;

            let secrets = self.secrets.get_or_init(|| async { self.get().await.secrets() }).await;
            // The SDK can log a reply's body, and an embedding program's subscriber may well let that through.
            let revealed = secrets.reveal(secret).with_subscriber(tracing::Dispatch::none()).await;
            return revealed.map_err(|failure| without_doubtful_name(failure, secret));
        }
        LocalSecrets.reveal(secret).await
    }
}

/// The call and AWS's own reply both repeat the name that was asked for, which could be the secret itself.
#[cfg(feature = "secrets")]
fn without_doubtful_name(failure: Failure, secret: &Secret) -> Failure {
    match secret {
        Secret::Ssm(name) | Secret::SecretsManager(name) if secret.shown() != secret.to_string() => {
            Failure::new(failure.kind, failure.message.replace(name, headcount_core::config::HIDDEN))
        }
        _ => failure,
    }
}
