//! Gives each pool of a configuration the back ends that it names.

use std::collections::BTreeMap;
use std::sync::Arc;

use headcount_core::Failure;
use headcount_core::config::{Config, FleetConfig, Pool, QueueSource, StateLocation};
use headcount_engine::{Audit, Connected, Engine, Fleet, Queue};
use headcount_store::Store;

use crate::aws::LazyAws;
use crate::{Context, Error, kinds};

/// Makes engines. It calls no server, and looks for AWS's settings only once a configuration uses AWS.
#[derive(Clone, Default)]
pub struct Connector {
    aws: LazyAws,
    queues: BTreeMap<String, Arc<dyn Queue>>,
    fleets: BTreeMap<String, Arc<dyn Fleet>>,
    store: Option<Arc<dyn Store>>,
    dry_run: bool,
}

impl Connector {
    pub fn new() -> Self {
        Self::default()
    }

    /// In place of what the environment gives.
    #[cfg(feature = "aws")]
    pub fn with_aws(self, aws: headcount_aws::Aws) -> Self {
        Self { aws: LazyAws::given(aws), ..self }
    }

    /// Serves the queue `{ kind = "custom", name = NAME }`.
    pub fn with_queue(mut self, name: impl Into<String>, queue: Arc<dyn Queue>) -> Self {
        self.queues.insert(name.into(), queue);
        self
    }

    /// Serves the fleet `{ kind = "custom", name = NAME }`.
    pub fn with_fleet(mut self, name: impl Into<String>, fleet: Arc<dyn Fleet>) -> Self {
        self.fleets.insert(name.into(), fleet);
        self
    }

    /// In place of the configuration's `state`.
    pub fn with_store(self, store: Arc<dyn Store>) -> Self {
        Self { store: Some(store), ..self }
    }

    /// Its engines decide and report, but change no fleet and write no state.
    pub fn dry_run(self) -> Self {
        Self { dry_run: true, ..self }
    }

    /// Keeps to one state file through every reload.
    #[cfg(feature = "daemon")]
    pub(crate) fn for_daemon(self, state: &StateLocation) -> Self {
        match state {
            StateLocation::File(path) if self.store.is_none() && !self.dry_run => {
                self.with_store(Arc::new(headcount_store::FileStore::for_daemon(path)))
            }
            _ => self,
        }
    }

    pub fn is_dry_run(&self) -> bool {
        self.dry_run
    }

    /// AWS as its engines reach it.
    #[cfg(feature = "aws")]
    pub async fn aws(&self) -> &headcount_aws::Aws {
        self.aws.get().await
    }

    /// Fails only if the configuration names a back end that is not in this build, or was not registered.
    pub async fn engine(&self, config: &Config) -> Result<Engine, Error> {
        let unavailable = |place: String, failure: Failure| Error::Unavailable { place, problem: failure.message };
        let context = Context::new(Arc::new(self.aws.clone()), &config.state);
        let mut pools = Vec::with_capacity(config.pools.len());
        for (name, pool) in &config.pools {
            // A fleet may read in a dry run what it would refuse to steer.
            let mut pool = pool.clone();
            pool.dry_run |= self.dry_run;
            let connected = self.connect(&pool, &context).await;
            pools.push(connected.map_err(|failure| unavailable(format!("pool {name:?}"), failure))?);
        }
        let store = self.store(&config.state).await.map_err(|failure| unavailable("state".to_owned(), failure))?;
        let engine = Engine::new(config, pools, store);
        Ok(if self.dry_run { engine.dry_run() } else { engine })
    }

    async fn connect(&self, pool: &Pool, context: &Context) -> Result<Connected, Failure> {
        let mut queues = Vec::with_capacity(pool.queues.len());
        for queue in &pool.queues {
            queues.push(self.queue(&queue.source, context).await?);
        }
        let (fleet, audit) = (self.fleet(pool, context).await?, self.audit(pool).await?);
        Ok(Connected { pool: pool.clone(), queues, fleet, audit })
    }

    async fn queue(&self, source: &QueueSource, context: &Context) -> Result<Arc<dyn Queue>, Failure> {
        match source {
            QueueSource::Custom(queue) => registered(&self.queues, "queue", &queue.name),
            #[cfg(feature = "aws")]
            QueueSource::Sqs(queue) => Ok(self.aws().await.sqs_queue(queue)),
            #[cfg(not(feature = "aws"))]
            QueueSource::Sqs(_) => Err(not_built("aws")),
            _ => kinds::queue(source, context),
        }
    }

    async fn fleet(&self, pool: &Pool, context: &Context) -> Result<Arc<dyn Fleet>, Failure> {
        match &pool.fleet {
            FleetConfig::Custom(fleet) => registered(&self.fleets, "fleet", &fleet.name),
            #[cfg(feature = "asg")]
            FleetConfig::Asg(fleet) => Ok(self.aws.ec2().await.asg(fleet)),
            #[cfg(feature = "spot-fleet")]
            FleetConfig::SpotFleet(fleet) => Ok(self.aws.ec2().await.spot_fleet(fleet)),
            #[cfg(feature = "ecs")]
            FleetConfig::Ecs(fleet) => Ok(self.aws().await.ecs(fleet)),
            _ => kinds::fleet(pool, context),
        }
    }

    async fn audit(&self, pool: &Pool) -> Result<Option<Arc<dyn Audit>>, Failure> {
        match &pool.audit_queue {
            None => Ok(None),
            #[cfg(feature = "aws")]
            Some(address) => Ok(Some(self.aws().await.audit(address))),
            #[cfg(not(feature = "aws"))]
            Some(_) => Err(not_built("aws")),
        }
    }

    async fn store(&self, state: &StateLocation) -> Result<Arc<dyn Store>, Failure> {
        match (&self.store, state) {
            (Some(store), _) => Ok(Arc::clone(store)),
            #[cfg(feature = "daemon")]
            (None, StateLocation::File(path)) => Ok(Arc::new(headcount_store::FileStore::new(path))),
            #[cfg(not(feature = "daemon"))]
            (None, StateLocation::File(_)) => Err(not_built("daemon")),
            #[cfg(feature = "aws")]
            (None, StateLocation::DynamoDb { table }) => Ok(self.aws().await.store(table)),
            #[cfg(not(feature = "aws"))]
            (None, StateLocation::DynamoDb { .. }) => Err(not_built("aws")),
        }
    }
}

fn registered<T: ?Sized>(all: &BTreeMap<String, Arc<T>>, what: &str, name: &str) -> Result<Arc<T>, Failure> {
    all.get(name).cloned().ok_or_else(|| {
        Failure::missing(format!(
            "there is no custom {what} {name:?}; use another kind, or embed Headcount and call Connector::with_{what}"
        ))
    })
}

#[cfg(not(all(feature = "aws", feature = "daemon")))]
fn not_built(feature: &str) -> Failure {
    Failure::refused(format!("this build cannot reach it; build it with the {feature:?} feature"))
}
