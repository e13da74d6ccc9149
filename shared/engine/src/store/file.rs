//! A store in one SQLite file, which the daemon, its commands and agents on the same machine can share.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use headcount_core::Failure;
use jiff::Timestamp;
use rusqlite::{Connection, ErrorCode, OptionalExtension, TransactionBehavior, params};

use super::{Item, Store, Update, Updated};

type Fallible<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// The file's layout, kept in SQLite's `user_version`.
const LAYOUT: u32 = 1;
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

/// The file is created by the first write, so that commands which only read leave nothing behind.
#[derive(Debug, Clone)]
pub struct FileStore {
    path: PathBuf,
    connection: Arc<Mutex<Option<Connection>>>,
    /// Callers queue here, not on the blocking pool, which would start a thread for each.
    turn: Arc<tokio::sync::Mutex<()>>,
}

impl FileStore {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), connection: Arc::default(), turn: Arc::default() }
    }

    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> Fallible<T> + Send + 'static,
    ) -> Result<T, Failure> {
        let _turn = self.turn.lock().await;
        let (path, connection) = (self.path.clone(), Arc::clone(&self.connection));
        let task = tokio::task::spawn_blocking(move || {
            let mut slot = connection.lock().unwrap_or_else(PoisonError::into_inner);
            let open = slot.take().map_or_else(|| open(&path), Ok)?;
            work(slot.insert(open))
        });
        task.await.map_err(Into::into).and_then(|result| result).map_err(|error| {
            let path = self.path.display();
            Failure::uncertain(format!("the state file {path} cannot be used ({error}); check the state setting"))
        })
    }
}

fn open(path: &Path) -> Fallible<Connection> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    let layout: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if layout > LAYOUT {
        return Err(format!("it has layout {layout}, from a newer release").into());
    }
    // SQLite does not wait for the lock that this change takes. Busy means that another process is making it.
    match connection.pragma_update(None, "journal_mode", "WAL") {
        Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => {}
        other => other?,
    }
    connection.pragma_update(None, "synchronous", "NORMAL")?;
    if layout < LAYOUT {
        connection.execute_batch(&format!(
            "BEGIN IMMEDIATE;
             CREATE TABLE IF NOT EXISTS items (key TEXT PRIMARY KEY, fields TEXT NOT NULL, expires INTEGER);
             CREATE INDEX IF NOT EXISTS by_expiry ON items (expires) WHERE expires IS NOT NULL;
             PRAGMA user_version = {LAYOUT};
             COMMIT;"
        ))?;
    }
    Ok(connection)
}

fn read(connection: &Connection, key: &str) -> Fallible<Item> {
    let mut select = connection.prepare("SELECT fields FROM items WHERE key = ?1")?;
    let fields: Option<String> = select.query_row([key], |row| row.get(0)).optional()?;
    Ok(fields.map(|text| serde_json::from_str(&text)).transpose()?.unwrap_or_default())
}

#[async_trait]
impl Store for FileStore {
    async fn get(&self, keys: &[String]) -> Result<Vec<Item>, Failure> {
        if matches!(self.path.try_exists(), Ok(false)) {
            return Ok(vec![Item::new(); keys.len()]);
        }
        let keys = keys.to_vec();
        self.with(move |connection| keys.iter().map(|key| read(connection, key)).collect()).await
    }

    async fn update(&self, key: &str, update: &Update) -> Result<Updated, Failure> {
        let (key, update) = (key.to_owned(), update.clone());
        self.with(move |connection| {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let mut item = read(&transaction, &key)?;
            let applied = update.apply(&mut item);
            if applied {
                if update.expires.is_some() {
                    transaction.execute("DELETE FROM items WHERE expires < ?1", [Timestamp::now().as_second()])?;
                }
                transaction.execute(
                    "INSERT INTO items VALUES (?1, ?2, ?3)
                     ON CONFLICT (key) DO UPDATE SET fields = ?2, expires = coalesce(?3, expires)",
                    params![key, serde_json::to_string(&item)?, update.expires.map(Timestamp::as_second)],
                )?;
                transaction.commit()?;
            }
            Ok(Updated { applied, item })
        })
        .await
    }

    async fn delete(&self, key: &str) -> Result<(), Failure> {
        let key = key.to_owned();
        self.with(move |connection| Ok(connection.execute("DELETE FROM items WHERE key = ?1", [key]).map(drop)?)).await
    }
}
