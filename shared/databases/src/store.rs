//! The store's contract, on top of any [`Database`](crate::database::Database).

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use headcount_access::Secrets;
use headcount_config::StateDatabase;
use headcount_protocol::Failure;
use headcount_store::{Item, Store, Update, Updated, is_terms_key, lock};
use tokio::time::Instant;

use crate::connection::Connection;
use crate::database::Change;
use crate::loss::{MARK_KEY, Role, Watch};

const SWEEP_INTERVAL: Duration = Duration::from_secs(10);

/// It connects on first use. Its table or keys are made by the first write, so a command that only reads leaves nothing.
pub struct DatabaseStore {
    connection: Connection,
    role: Role,
    watch: Mutex<Watch>,
    swept_at: Mutex<Option<Instant>>,
}

/// Items' texts, and the mark as of the same moment.
struct Snapshot {
    texts: Vec<Option<String>>,
    mark: Item,
    mark_text: Option<String>,
}

impl DatabaseStore {
    pub fn new(settings: &StateDatabase, secrets: Arc<dyn Secrets>, role: Role) -> Self {
        let watch = Mutex::new(Watch::new(role));
        Self { connection: Connection::new(settings, secrets), role, watch, swept_at: Mutex::default() }
    }

    /// Fails if the URL is a secret that cannot be read or used. It calls no database.
    pub async fn check_url(&self) -> Result<(), Failure> {
        self.connection.server().await.map(drop)
    }

    fn watch<T>(&self, ask: impl FnOnce(&mut Watch) -> Result<T, Failure>) -> Result<T, Failure> {
        ask(&mut lock(&self.watch)).map_err(|failure| self.connection.name(failure))
    }

    fn decode(&self, text: Option<&str>) -> Result<Item, Failure> {
        let damaged = |_| self.connection.name(Failure::refused("has a damaged item").with_fix("restore the state"));
        text.map_or(Ok(Item::new()), |text| serde_json::from_str(text).map_err(damaged))
    }

    /// Every call begins with this, so a connection that a restart has closed is replaced before anything is written.
    async fn read(&self, keys: &[String]) -> Result<Snapshot, Failure> {
        let keys = &[keys, &[MARK_KEY.to_owned()]].concat();
        let began = Instant::now();
        let read = || self.connection.call(|database| async move { database.read(keys).await });
        let mut texts = match read().await {
            Err(failure) if failure.may_have_taken_effect() => read().await,
            result => result,
        }
        .map_err(Failure::unsent)?;
        let mark_text = texts.pop().flatten();
        let mark = self.decode(mark_text.as_deref())?;
        self.watch(|watch| watch.saw(&mark, began))?;
        Ok(Snapshot { texts, mark, mark_text })
    }

    /// `None` if somebody else has changed the item since it had this text.
    async fn try_update(&self, key: &str, from: Option<&str>, update: &Update) -> Result<Option<Updated>, Failure> {
        let mut item = self.decode(from)?;
        if !update.apply(&mut item) {
            return Ok(Some(Updated { applied: false, item }));
        }
        let to = serde_json::to_string(&item).map_err(Failure::refused)?;
        let change = &Change { key, from, to: &to, expires: update.expires };
        let won = self.connection.call(|database| async move { database.replace(change).await }).await?;
        Ok(won.then_some(Updated { applied: true, item }))
    }

    async fn sweep_if_due(&self) -> Result<(), Failure> {
        {
            let mut swept_at = lock(&self.swept_at);
            if self.role == Role::Agent || swept_at.is_some_and(|at| at.elapsed() < SWEEP_INTERVAL) {
                return Ok(());
            }
            *swept_at = Some(Instant::now());
        }
        self.connection.call(|database| async move { database.sweep().await }).await.map_err(Failure::unsent)
    }
}

#[async_trait]
impl Store for DatabaseStore {
    async fn get(&self, keys: &[String]) -> Result<Vec<Item>, Failure> {
        let Snapshot { texts, .. } = self.read(keys).await?;
        self.watch(|watch| watch.check_settled())?;
        if keys.iter().zip(&texts).any(|(key, text)| is_terms_key(key) && text.is_none()) {
            self.watch(|watch| watch.check_absent_terms())?;
        }
        texts.iter().map(|text| self.decode(text.as_deref())).collect()
    }

    async fn update(&self, key: &str, update: &Update) -> Result<Updated, Failure> {
        // Each round that is lost was won by somebody, and the caller limits the time.
        loop {
            let Snapshot { texts, mark, mark_text } = self.read(&[key.to_owned()]).await?;
            let marking = lock(&self.watch).marking(&mark);
            if let Some(marking) = marking {
                self.try_update(MARK_KEY, mark_text.as_deref(), &marking).await.map_err(Failure::unsent)?;
                continue;
            }
            self.sweep_if_due().await?;
            if let Some(updated) = self.try_update(key, texts[0].as_deref(), update).await? {
                self.watch(|watch| watch.check_settled())?;
                return Ok(updated);
            }
        }
    }

    async fn delete(&self, key: &str) -> Result<(), Failure> {
        if self.read(&[key.to_owned()]).await?.texts[0].is_none() {
            return Ok(());
        }
        self.connection.call(|database| async move { database.delete(key).await }).await
    }
}
