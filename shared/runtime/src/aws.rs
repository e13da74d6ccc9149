//! AWS, loaded on first use, and the kinds whose modules are in `headcount-aws` and `headcount-ec2`.
//!
//! Loading looks for a region and credentials, which may mean asking a metadata address.

use std::sync::Arc;

use async_trait::async_trait;
use headcount_aws::Aws;
use headcount_aws::sqs::SqsQueue;
use headcount_core::Failure;
use headcount_engine::Queue;
use tokio::sync::OnceCell;

use crate::{Context, QueueBackend};

#[derive(Clone, Default)]
pub(crate) struct LazyAws {
    aws: Arc<OnceCell<Aws>>,
    #[cfg(any(feature = "asg", feature = "spot-fleet"))]
    ec2: Arc<OnceCell<headcount_ec2::Ec2>>,
    /// Kept for its cache.
    #[cfg(feature = "secrets")]
    secrets: Arc<OnceCell<headcount_aws::secrets::AwsSecrets>>,
}

impl LazyAws {
    pub fn given(aws: Aws) -> Self {
        Self { aws: Arc::new(aws.into()), ..Self::default() }
    }

    pub async fn get(&self) -> &Aws {
        self.aws.get_or_init(|| Box::pin(Aws::load())).await
    }

    #[cfg(any(feature = "asg", feature = "spot-fleet"))]
    async fn ec2(&self) -> &headcount_ec2::Ec2 {
        self.ec2.get_or_init(|| async { headcount_ec2::Ec2::new(self.get().await) }).await
    }
}

#[cfg(feature = "secrets")]
#[async_trait]
impl crate::Secrets for LazyAws {
    async fn reveal(&self, secret: &headcount_config::Secret) -> Result<crate::SecretString, Failure> {
        if headcount_aws::secrets::action(secret).is_none() {
            return crate::LocalSecrets.reveal(secret).await;
        }
        self.secrets.get_or_init(|| async { self.get().await.secrets() }).await.reveal(secret).await
    }
}

#[async_trait]
impl QueueBackend for SqsQueue {
    async fn connect(&self, context: &Context) -> Result<Arc<dyn Queue>, Failure> {
        Ok(context.aws.get().await.sqs_queue(self))
    }

    fn as_sqs(&self) -> Option<&SqsQueue> {
        Some(self)
    }
}

#[cfg(any(feature = "asg", feature = "ecs", feature = "spot-fleet"))]
mod fleets {
    use headcount_aws::needs::NeedsIam;
    use headcount_core::spec::Pool;
    use headcount_engine::Fleet;

    use super::*;
    use crate::FleetBackend;

    #[cfg(feature = "asg")]
    #[async_trait]
    impl FleetBackend for headcount_ec2::asg::AsgFleet {
        async fn connect(&self, _pool: &Pool, context: &Context) -> Result<Arc<dyn Fleet>, Failure> {
            Ok(context.aws.ec2().await.asg(self))
        }

        fn iam(&self) -> Option<&dyn NeedsIam> {
            Some(self)
        }
    }

    #[cfg(feature = "spot-fleet")]
    #[async_trait]
    impl FleetBackend for headcount_ec2::spot_fleet::SpotFleetRequest {
        async fn connect(&self, _pool: &Pool, context: &Context) -> Result<Arc<dyn Fleet>, Failure> {
            Ok(context.aws.ec2().await.spot_fleet(self))
        }

        fn iam(&self) -> Option<&dyn NeedsIam> {
            Some(self)
        }
    }

    #[cfg(feature = "ecs")]
    #[async_trait]
    impl FleetBackend for headcount_aws::ecs::EcsFleet {
        async fn connect(&self, _pool: &Pool, context: &Context) -> Result<Arc<dyn Fleet>, Failure> {
            Ok(context.aws.get().await.ecs(self))
        }

        fn iam(&self) -> Option<&dyn NeedsIam> {
            Some(self)
        }
    }
}
