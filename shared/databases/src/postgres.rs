//! Items as rows of the table `headcount_state`.
//!
//! Each call is one unnamed statement, so calls can share a connection, and PgBouncer can pool it by transaction.

use std::collections::HashMap;

use async_trait::async_trait;
use headcount_access::{ExposeSecret, Redactor, ServerUrl, is_loopback, root_cause};
use headcount_protocol::{Failure, FailureKind};
use jiff::Timestamp;
use tokio_postgres::config::{SslMode, TargetSessionAttrs};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Config, Error};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::database::{Change, Database};
use crate::trust::{Trust, unreachable};

/// Two that create a table at once would collide, even with IF NOT EXISTS. The lock's number is arbitrary.
const CREATE: &str = "
    SELECT pg_advisory_xact_lock(7522525836559414389);
    CREATE TABLE IF NOT EXISTS headcount_state (key text PRIMARY KEY, fields text NOT NULL, expires timestamptz);
    CREATE INDEX IF NOT EXISTS headcount_state_expires ON headcount_state (expires) WHERE expires IS NOT NULL";
const SELECT: &str = "SELECT key, fields FROM headcount_state WHERE key = ANY($1)";
const INSERT: &str =
    "INSERT INTO headcount_state (key, fields, expires) VALUES ($1, $2, to_timestamp($3)) ON CONFLICT DO NOTHING";
const UPDATE: &str = "
    UPDATE headcount_state SET fields = $2, expires = coalesce(to_timestamp($3), expires)
    WHERE key = $1 AND fields = $4";
const DELETE: &str = "DELETE FROM headcount_state WHERE key = $1";
const SWEEP: &str = "
    DELETE FROM headcount_state WHERE key IN
    (SELECT key FROM headcount_state WHERE expires < now() LIMIT 1000 FOR UPDATE SKIP LOCKED)";

pub(crate) struct Postgres {
    client: Client,
    redactor: Redactor,
}

impl Postgres {
    pub async fn connect(server: &ServerUrl, trust: &Trust, options: &[(String, String)]) -> Result<Self, Failure> {
        let config = config(server, trust, options)?;
        let redactor = server.redactor();
        let tls = match config.get_ssl_mode() {
            // It is never used, and so must not need the system's certificates, which small images lack.
            SslMode::Disable => headcount_access::tls::unverified()?,
            _ => trust.config().await?,
        };
        let (client, connection) = config.connect(MakeRustlsConnect::new(tls)).await.map_err(|error| match redactor
            .quote(&root_cause(&error))
        {
            _ if error.code().is_some() => explain(&error, &redactor),
            cause if cause.contains("does not support TLS") => {
                unreachable(&cause).with_fix("turn its TLS on, or end the state with ?sslmode=disable")
            }
            cause => unreachable(&cause),
        })?;
        tokio::spawn(connection);
        Ok(Self { client, redactor })
    }

    /// Returns the number of rows that it changed.
    async fn execute(&self, statement: &str, values: &[(&(dyn ToSql + Sync), Type)]) -> Result<u64, Failure> {
        let changed = async {
            match self.client.execute_typed(statement, values).await {
                Err(error) if lacks_table(&error) => self.client.batch_execute(CREATE).await?,
                result => return result,
            }
            self.client.execute_typed(statement, values).await
        };
        changed.await.map_err(|error| explain(&error, &self.redactor))
    }
}

#[async_trait]
impl Database for Postgres {
    async fn read(&self, keys: &[String]) -> Result<Vec<Option<String>>, Failure> {
        let rows = match self.client.query_typed(SELECT, &[(&keys, Type::TEXT_ARRAY)]).await {
            Err(error) if lacks_table(&error) => Ok(Vec::new()),
            result => result,
        };
        let texts: Result<HashMap<String, String>, Error> =
            rows.and_then(|rows| rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect());
        let texts = texts.map_err(|error| explain(&error, &self.redactor))?;
        Ok(keys.iter().map(|key| texts.get(key).cloned()).collect())
    }

    async fn replace(&self, change: &Change<'_>) -> Result<bool, Failure> {
        let expires = change.expires.map(Timestamp::as_second);
        let values: [(&(dyn ToSql + Sync), Type); 4] =
            [(&change.key, Type::TEXT), (&change.to, Type::TEXT), (&expires, Type::INT8), (&change.from, Type::TEXT)];
        let changed = match change.from {
            Some(_) => self.execute(UPDATE, &values).await?,
            None => self.execute(INSERT, &values[..3]).await?,
        };
        Ok(changed == 1)
    }

    async fn delete(&self, key: &str) -> Result<(), Failure> {
        self.execute(DELETE, &[(&key, Type::TEXT)]).await.map(drop)
    }

    async fn sweep(&self) -> Result<(), Failure> {
        self.execute(SWEEP, &[]).await.map(drop)
    }
}

fn config(server: &ServerUrl, trust: &Trust, options: &[(String, String)]) -> Result<Config, Failure> {
    // Unlike libpq's, the default never falls back to plain text, and every mode that encrypts also verifies.
    let mut ssl_mode = if is_loopback(&server.url) && !trust.is_given() { SslMode::Disable } else { SslMode::Require };
    let mut url = server.url.clone();
    for (name, value) in options {
        match (name.as_str(), value.as_str()) {
            ("sslmode", "disable") => ssl_mode = SslMode::Disable,
            ("sslmode", "allow" | "prefer") => ssl_mode = SslMode::Prefer,
            ("sslmode", _) => ssl_mode = SslMode::Require,
            _ => drop(url.query_pairs_mut().append_pair(name, value)),
        }
    }
    // This parser does not read a plus as a space.
    let query = url.query().map(|query| query.replace('+', "%20"));
    url.set_query(query.as_deref());
    let mut config: Config = url.as_str().parse().map_err(|error: Error| {
        Failure::refused(format!("has a wrong URL ({})", root_cause(&error))).with_fix("remove that option")
    })?;
    if let Some(username) = &server.username {
        config.user(username);
    }
    if let Some(password) = &server.password {
        config.password(password.expose_secret());
    }
    // A standby's reads may be stale.
    config.ssl_mode(ssl_mode).application_name("headcount").target_session_attrs(TargetSessionAttrs::ReadWrite);
    Ok(config)
}

fn lacks_table(error: &Error) -> bool {
    error.code() == Some(&SqlState::UNDEFINED_TABLE)
}

fn explain(error: &Error, redactor: &Redactor) -> Failure {
    let said = error.as_db_error().map_or_else(|| root_cause(error), |error| error.message().to_owned());
    let failure = |kind| Failure::new(kind, format!("failed: {}", redactor.quote(&said)));
    match error.code() {
        Some(&SqlState::INVALID_PASSWORD | &SqlState::INVALID_AUTHORIZATION_SPECIFICATION) => {
            failure(FailureKind::Denied).with_fix("check the user and the password in its URL")
        }
        Some(&SqlState::INSUFFICIENT_PRIVILEGE) => failure(FailureKind::Denied)
            .with_fix("let its user create the table headcount_state, and read and write it"),
        Some(&SqlState::INVALID_CATALOG_NAME) => {
            failure(FailureKind::Refused).with_fix("create the database, or correct its name")
        }
        _ => failure(FailureKind::Uncertain),
    }
}
