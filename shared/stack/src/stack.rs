//! The stack that a function finds itself in, and the loop that serves its invocations.

use std::sync::Arc;
use std::time::SystemTime;

use futures::{StreamExt, stream};
use headcount_aws::Aws;
use headcount_core::Failure;
use headcount_engine::{Clock, Connected, Engine, GROUPS_AT_ONCE, StoredConfig};
use headcount_runtime::{Config, Connector};
use lambda_runtime::{Diagnostic, LambdaEvent, service_fn};
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::Instant;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

pub struct Stack {
    pub(crate) name: String,
    /// What the owner tag of its fleets says.
    pub(crate) id: String,
    pub(crate) table: String,
    pub(crate) has_dashboard: bool,
    pub(crate) aws: Aws,
    connector: Connector,
    pub(crate) stored: StoredConfig,
    pub(crate) clock: Arc<dyn Clock>,
    /// Kept between invocations, with its connections and caches, while the configuration's text stays the same.
    connected: Mutex<Option<(String, Arc<Engine>)>>,
}

pub struct Invocation {
    pub event: Value,
    /// When Lambda ends the function.
    pub deadline: Instant,
}

/// Runs `handler` on every invocation, for as long as Lambda keeps the process.
pub async fn serve(
    clock: impl Clock + 'static,
    handler: impl AsyncFn(&Stack, Invocation) -> Result<(), Failure>,
) -> Result<(), lambda_runtime::Error> {
    // The SDK's own lines are left out: they are many, and could quote a request.
    let ours = Targets::new().with_default(LevelFilter::ERROR).with_target("headcount", LevelFilter::INFO);
    let lines = tracing_subscriber::fmt::layer().json().flatten_event(true).with_current_span(false);
    tracing_subscriber::registry().with(lines.with_span_list(false).with_filter(ours)).init();

    let stack = Stack::from_environment(Arc::new(clock)).await?;
    let on_event = async |LambdaEvent::<Value> { payload, context }| {
        let left = context.deadline().duration_since(SystemTime::now()).unwrap_or_default();
        handler(&stack, Invocation { event: payload, deadline: Instant::now() + left }).await.map_err(|failure| {
            Diagnostic { error_type: format!("Headcount.{:?}", failure.kind), error_message: failure.message }
        })
    };
    lambda_runtime::run(service_fn(on_event)).await
}

/// Works on the pools side by side. The results are in order of name.
pub async fn each_pool<'a, T>(engine: &'a Engine, work: impl AsyncFn(&'a Connected) -> T) -> Vec<T> {
    let named = stream::iter(engine.pools()).map(|connected| async { (&connected.pool.name, work(connected).await) });
    let mut results: Vec<_> = named.buffer_unordered(GROUPS_AT_ONCE).collect().await;
    results.sort_by_key(|(name, _)| *name);
    results.into_iter().map(|(_, result)| result).collect()
}

impl Stack {
    async fn from_environment(clock: Arc<dyn Clock>) -> Result<Self, String> {
        let variable = |name| std::env::var(name).map_err(|_| format!("{name} is not set; deploy with template.yaml"));
        let table = variable("HEADCOUNT_TABLE")?;
        let aws = Aws::load().await.with_clock(clock.clone());
        Ok(Self {
            name: variable("HEADCOUNT_STACK_NAME")?,
            id: variable("HEADCOUNT_STACK_ID")?,
            has_dashboard: variable("HEADCOUNT_DASHBOARD")? == "true",
            stored: StoredConfig(aws.store(&table)),
            connector: Connector::new().with_aws(aws.clone()),
            clock,
            connected: Mutex::default(),
            table,
            aws,
        })
    }

    pub(crate) async fn connect(&self, config: &Config) -> Result<Engine, Failure> {
        let engine = self.connector.engine(config).await.map_err(Failure::refused)?;
        Ok(engine.with_owner(&self.id).with_clock(self.clock.clone()))
    }

    /// The engine for the configuration in force.
    pub(crate) async fn engine(&self, toml: &str) -> Result<Arc<Engine>, Failure> {
        let mut connected = self.connected.lock().await;
        if let Some((_, engine)) = connected.as_ref().filter(|(text, _)| text == toml) {
            return Ok(Arc::clone(engine));
        }
        let engine = Arc::new(self.connect(&Config::parse_stored(toml).map_err(Failure::refused)?).await?);
        *connected = Some((toml.to_owned(), Arc::clone(&engine)));
        Ok(engine)
    }
}
