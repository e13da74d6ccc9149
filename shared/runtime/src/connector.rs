//! Gives each pool of a configuration the back ends that it names.

use std::sync::Arc;

use headcount_config::StateLocation;
use headcount_core::Failure;
use headcount_core::spec::Pool;
#[cfg(feature = "databases")]
use headcount_databases::{DatabaseStore, Role};
use headcount_engine::{Connected, Engine, Fleet, Queue};
use headcount_store::Store;

#[cfg(feature = "aws")]
use crate::aws::LazyAws;
use crate::kinds::Registered;
use crate::{Backends, Config, Context, Error, Secrets};

/// Makes engines. It calls no server, and looks for AWS's settings only once a configuration uses AWS.
#[derive(Clone, Default)]
pub struct Connector {
    #[cfg(feature = "aws")]
    aws: LazyAws,
    registered: Registered,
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
        self.registered.queues.insert(name.into(), queue);
        self
    }

    /// Serves the fleet `{ kind = "custom", name = NAME }`.
    pub fn with_fleet(mut self, name: impl Into<String>, fleet: Arc<dyn Fleet>) -> Self {
        self.registered.fleets.insert(name.into(), fleet);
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

    /// Keeps to one store through every reload, so that it notices if the state is lost.
    #[cfg(feature = "daemon")]
    pub(crate) fn for_daemon(self, state: &StateLocation) -> Self {
        let store: Arc<dyn Store> = match state {
            _ if self.store.is_some() || self.dry_run => return self,
            StateLocation::File(path) => Arc::new(headcount_store::FileStore::for_daemon(path)),
            #[cfg(feature = "databases")]
            StateLocation::Database(database) => Arc::new(DatabaseStore::new(database, self.secrets(), Role::Scaler)),
            _ => return self,
        };
        self.with_store(store)
    }

    pub fn is_dry_run(&self) -> bool {
        self.dry_run
    }

    /// AWS as its engines reach it.
    #[cfg(feature = "aws")]
    pub async fn aws(&self) -> &headcount_aws::Aws {
        self.aws.get().await
    }

    /// Fails only if a `custom` back end was not registered, or this build cannot reach the state.
    pub async fn engine(&self, config: &Config) -> Result<Engine, Error> {
        let unavailable = |place: String, failure: Failure| Error::Unavailable { place, problem: failure.message };
        let context = self.context(&config.state);
        let mut pools = Vec::with_capacity(config.pools.len());
        for (name, pool) in &config.pools {
            // A fleet may read in a dry run what it would refuse to steer.
            let pool = if self.dry_run { pool.as_dry_run() } else { pool.clone() };
            let connected = connect(pool, &config.backends[name], &context).await;
            pools.push(connected.map_err(|failure| unavailable(format!("pool {name:?}"), failure))?);
        }
        let store = self.store(&config.state).await.map_err(|failure| unavailable("state".to_owned(), failure))?;
        let engine = Engine::new(pools, &config.budgets, store, &config.state.identity());
        Ok(if self.dry_run { engine.dry_run() } else { engine })
    }

    fn secrets(&self) -> Arc<dyn Secrets> {
        #[cfg(feature = "secrets")]
        let secrets = self.aws.clone();
        #[cfg(not(feature = "secrets"))]
        let secrets = crate::LocalSecrets;
        Arc::new(secrets)
    }

    fn context(&self, state: &StateLocation) -> Context {
        let mut context = Context::new(self.secrets(), state);
        context.registered = self.registered.clone();
        #[cfg(feature = "aws")]
        context.aws.clone_from(&self.aws);
        context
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
            #[cfg(feature = "databases")]
            (None, StateLocation::Database(database)) => {
                Ok(Arc::new(DatabaseStore::new(database, self.secrets(), Role::Scaler)))
            }
            #[cfg(not(feature = "databases"))]
            (None, StateLocation::Database(_)) => Err(not_built("databases")),
        }
    }
}

async fn connect(pool: Pool, backends: &Backends, context: &Context) -> Result<Connected, Failure> {
    let mut queues = Vec::with_capacity(backends.queues.len());
    for queue in &backends.queues {
        queues.push(queue.connect(context).await?);
    }
    let fleet = backends.fleet.connect(&pool, context).await?;
    let audit = match &backends.audit_queue {
        #[cfg(feature = "aws")]
        Some(address) => Some(context.aws.get().await.audit(address)),
        _ => None,
    };
    Ok(Connected { pool, queues, fleet, audit })
}

#[cfg(not(all(feature = "aws", feature = "daemon", feature = "databases")))]
fn not_built(feature: &str) -> Failure {
    Failure::refused(format!("this build cannot reach it; build it with the {feature:?} feature"))
}
