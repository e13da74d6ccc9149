//! A store in one SQLite file, which the daemon, its commands and agents on the same machine can share.

mod loss;

use std::error::Error;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use headcount_protocol::Failure;
use jiff::Timestamp;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OptionalExtension, TransactionBehavior, params};

use self::loss::{DaemonLock, Files, Loss};
use super::{Item, Store, Update, Updated, lock};

type Fallible<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// The file's layout, kept in SQLite's `user_version`. Agents open the file too, and refuse a later layout.
const LAYOUT: u32 = 1;
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);
/// About what one tick writes.
const LEAST_ROOM: usize = 64 << 10;

/// The file is created by the first write, so that commands which only read leave nothing behind.
///
/// If it is deleted or emptied while in use, calls fail as `Missing` until there is a state file at the path again.
#[derive(Debug, Clone)]
pub struct FileStore {
    path: PathBuf,
    database: Arc<Mutex<Database>>,
    /// Callers queue here, not on the blocking pool, which would start a thread for each.
    callers: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Debug, Default)]
struct Database {
    open: Option<Open>,
    lost: Option<Loss>,
    for_daemon: bool,
    daemon_lock: Option<DaemonLock>,
}

#[derive(Debug)]
struct Open {
    connection: Connection,
    files: Files,
}

impl FileStore {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), database: Arc::default(), callers: Arc::default() }
    }

    /// A store that takes no other file in place of one that it has lost, as going on with that would forget pauses and
    /// what there is to undo. For as long as it lives, other stores at this path then fail too, and say why.
    pub fn for_daemon(path: impl Into<PathBuf>) -> Self {
        let database = Database { for_daemon: true, ..Database::default() };
        Self { database: Arc::new(Mutex::new(database)), ..Self::new(path) }
    }

    /// Fails if the file's disk is full. It leaves nothing behind.
    pub fn check_room(&self) -> Result<(), Failure> {
        let path = self.path.canonicalize().or_else(|_| std::path::absolute(&self.path)).unwrap_or_default();
        let written = tempfile::tempfile_in(path.parent().unwrap_or(&path))
            .and_then(|mut file| file.write_all(&vec![0; LEAST_ROOM]));
        match written {
            Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
                let path = self.path.display();
                Err(Failure::uncertain(format!("the disk of the state file {path} is full; make room on it")))
            }
            _ => Ok(()),
        }
    }

    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Database, &Path) -> Fallible<T> + Send + 'static,
    ) -> Result<T, Failure> {
        let _turn = self.callers.lock().await;
        let store = self.clone();
        let task = tokio::task::spawn_blocking(move || {
            let mut database = lock(&store.database);
            work(&mut database, &store.path).map_err(|error| store.explain(&*error))
        });
        task.await.map_err(|error| self.explain(&error))?
    }

    fn explain(&self, error: &(dyn Error + 'static)) -> Failure {
        let path = self.path.display();
        if let Some(loss) = error.downcast_ref::<Loss>() {
            return Failure::missing(format!(
                "the state file {path} {loss}; put it back if you can, and restart the daemon, which otherwise \
                 starts with no pause and nothing to undo"
            ));
        }
        let code = error.downcast_ref::<rusqlite::Error>().and_then(rusqlite::Error::sqlite_error_code);
        if matches!(code, Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure | ErrorCode::CannotOpen))
            && let Err(full) = self.check_room()
        {
            return full;
        }
        Failure::uncertain(format!("the state file {path} cannot be used ({error}); check the state setting"))
    }
}

impl Database {
    /// Fails if the file has been lost, and otherwise returns whether there is one yet.
    fn check(&mut self, path: &Path) -> Fallible<bool> {
        if let Some(Open { files, .. }) = &self.open {
            let Some(loss) = files.loss()? else { return Ok(true) };
            self.abandon(path, loss);
        }
        let exists = match path.metadata() {
            Ok(file) => file.len() > 0,
            Err(error) => error.kind() != ErrorKind::NotFound,
        };
        match self.lost {
            Some(loss) if self.for_daemon || !exists => Err(loss.into()),
            _ if DaemonLock::names_another_file(path) => Err(Loss::UnderTheDaemon.into()),
            _ => Ok(exists),
        }
    }

    /// Creates the file if need be.
    fn connect(&mut self, path: &Path) -> Fallible<&mut Connection> {
        self.check(path)?;
        let open = match self.open.take() {
            Some(open) => open,
            None => {
                let connection = open(path)?;
                let files = Files::at(path)?;
                self.lost = None;
                if self.for_daemon {
                    // It serves only to explain a loss, so the daemon can do without it.
                    self.daemon_lock = DaemonLock::set(path, Some(&files)).ok();
                }
                Open { connection, files }
            }
        };
        Ok(&mut self.open.insert(open).connection)
    }

    fn abandon(&mut self, path: &Path, loss: Loss) {
        self.lost = Some(loss);
        if self.for_daemon {
            self.daemon_lock = DaemonLock::set(path, None).ok();
        }
        let Some(Open { connection, files }) = self.open.take() else { return };
        if matches!(loss, Loss::Deleted | Loss::Replaced) {
            // A file that was only moved is made whole, so that it can be put back.
            let _ = connection.execute_batch("PRAGMA wal_checkpoint");
        }
        let _ = connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
        files.remove_journal();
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
    // A read opens the journal, which nobody then removes while this connection lasts.
    read(&connection, "")?;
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
        let keys = keys.to_vec();
        self.with(move |database, path| {
            if !database.check(path)? {
                return Ok(vec![Item::new(); keys.len()]);
            }
            let connection = database.connect(path)?;
            keys.iter().map(|key| read(connection, key)).collect()
        })
        .await
    }

    async fn update(&self, key: &str, update: &Update) -> Result<Updated, Failure> {
        let key = key.to_owned();
        let update = update.clone();
        self.with(move |database, path| {
            let transaction = database.connect(path)?.transaction_with_behavior(TransactionBehavior::Immediate)?;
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
        self.with(move |database, path| {
            database.connect(path)?.execute("DELETE FROM items WHERE key = ?1", [key])?;
            Ok(())
        })
        .await
    }
}
