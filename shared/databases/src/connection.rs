//! The one connection to the state's server. It is made anew after any failure, and when the URL's secret changes.

use std::sync::Arc;
use std::time::Duration;

use headcount_access::{Secrets, ServerUrl};
use headcount_config::StateDatabase;
use headcount_protocol::Failure;
use tokio::sync::Mutex;

use crate::database::Database;
use crate::postgres::Postgres;
use crate::redis::Redis;
use crate::trust::Trust;

/// Inside the limit on a whole call, so that a connection that has gone silent is noticed here, and dropped.
const REPLY_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Connection {
    settings: StateDatabase,
    secrets: Arc<dyn Secrets>,
    open: Mutex<Option<Open>>,
}

struct Open {
    server: ServerUrl,
    database: Arc<dyn Database>,
}

impl Connection {
    pub fn new(settings: &StateDatabase, secrets: Arc<dyn Secrets>) -> Self {
        Self { settings: settings.clone(), secrets, open: Mutex::default() }
    }

    pub async fn server(&self) -> Result<ServerUrl, Failure> {
        let server = ServerUrl::of(&self.settings.url, &StateDatabase::SCHEMES, &*self.secrets).await?;
        Ok(server.or_login(self.settings.username.as_deref(), None))
    }

    /// Says whose failure it is. Its message must read on from the state's name.
    pub fn name(&self, failure: Failure) -> Failure {
        failure.after(format_args!("the state at {} ", self.settings.url))
    }

    pub async fn call<T, F>(&self, call: impl FnOnce(Arc<dyn Database>) -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let database = self.database().await?;
        let result = in_time(call(Arc::clone(&database))).await;
        if result.is_err() {
            // After a failover, the next connection may also lead to another server.
            self.open.lock().await.take_if(|open| Arc::ptr_eq(&open.database, &database));
        }
        result.map_err(|failure| self.name(failure))
    }

    async fn database(&self) -> Result<Arc<dyn Database>, Failure> {
        let server = self.server().await?;
        let mut open = self.open.lock().await;
        if let Some(open) = open.as_ref().filter(|open| open.server == server) {
            return Ok(Arc::clone(&open.database));
        }
        let database = in_time(self.connect(&server)).await.map_err(|failure| self.name(failure.unsent()))?;
        *open = Some(Open { server, database: Arc::clone(&database) });
        Ok(database)
    }

    async fn connect(&self, server: &ServerUrl) -> Result<Arc<dyn Database>, Failure> {
        let mut options = [server.options(), self.settings.options.clone()].concat();
        let trust = Trust::take(&mut options);
        Ok(match server.url.scheme() {
            "redis" | "rediss" => Arc::new(Redis::connect(server, &trust, &options).await?),
            _ => Arc::new(Postgres::connect(server, &trust, &options).await?),
        })
    }
}

async fn in_time<T>(call: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let late = |_| Failure::uncertain(format!("gave no answer within {}s", REPLY_TIMEOUT.as_secs()));
    tokio::time::timeout(REPLY_TIMEOUT, call).await.map_err(late)?
}
