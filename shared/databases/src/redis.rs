//! Items as strings in Redis or Valkey.
//!
//! No key has a TTL: expiries are in a sorted set, and are swept. So the `volatile-*` policies, which hosted servers
//! have by default, find nothing of ours to evict.

use async_trait::async_trait;
use headcount_access::{ExposeSecret, Redactor, ServerUrl, stream};
use headcount_config::redis_database;
use headcount_protocol::{Failure, FailureKind};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, ErrorKind, FromRedisValue, Pipeline, RedisConnectionInfo, RedisError, pipe};
use tokio_rustls::TlsConnector;

use crate::database::{Change, Database};
use crate::trust::{Trust, unreachable};

const DEFAULT_PORT: u16 = 6379;
/// The braces keep every key in one slot, behind a proxy that shards.
const PREFIX: &str = "{headcount}:item:";
const EXPIRIES: &str = "{headcount}:expiries";

/// An item's text is never empty, so an empty argument stands for none.
const REPLACE: &str = "
    if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return 0 end
    redis.call('SET', KEYS[1], ARGV[2])
    if ARGV[3] ~= '' then redis.call('ZADD', KEYS[2], ARGV[3], KEYS[1]) end
    return 1";
const DELETE: &str = "redis.call('DEL', KEYS[1]) redis.call('ZREM', KEYS[2], KEYS[1])";
const SWEEP: &str = "
    for _, key in ipairs(redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', redis.call('TIME')[1], 'LIMIT', 0, 1000)) do
        redis.call('DEL', key)
        redis.call('ZREM', KEYS[1], key)
    end";

pub(crate) struct Redis {
    connection: MultiplexedConnection,
    redactor: Redactor,
}

impl Redis {
    pub async fn connect(server: &ServerUrl, trust: &Trust, options: &[(String, String)]) -> Result<Self, Failure> {
        let database =
            redis_database(&server.url, options).map_err(|fix| Failure::refused("has a wrong URL").with_fix(fix))?;
        let tls = match server.url.scheme() {
            "rediss" => Some(TlsConnector::from(std::sync::Arc::new(trust.config().await?))),
            _ if trust.is_given() => {
                return Err(
                    Failure::refused("has an option for TLS, but is not TLS").with_fix("begin it with rediss://")
                );
            }
            _ => None,
        };
        let mut login = RedisConnectionInfo::default().set_db(database.into()).set_skip_set_lib_name();
        if let Some(username) = &server.username {
            login = login.set_username(username);
        }
        if let Some(password) = &server.password {
            login = login.set_password(password.expose_secret());
        }
        let redactor = server.redactor();
        let stream = stream::open(server, DEFAULT_PORT, tls).await;
        let stream = stream.map_err(|error| unreachable(&redactor.quote(&error.to_string())))?;
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let opened = MultiplexedConnection::new_with_config(&login, stream, config).await;
        let (connection, driver) = opened.map_err(|error| explain(&error, &redactor))?;
        tokio::spawn(driver);
        Ok(Self { connection, redactor })
    }

    async fn query<T: FromRedisValue>(&self, commands: &Pipeline) -> Result<T, Failure> {
        commands.query_async(&mut self.connection.clone()).await.map_err(|error| explain(&error, &self.redactor))
    }
}

#[async_trait]
impl Database for Redis {
    /// The policy is asked for each time, as it can be changed at any moment. INFO tells it where CONFIG is forbidden.
    async fn read(&self, keys: &[String]) -> Result<Vec<Option<String>>, Failure> {
        let keys = Vec::from_iter(keys.iter().map(|key| item_key(key)));
        let (memory, texts): (String, _) = self.query(pipe().cmd("INFO").arg("memory").cmd("MGET").arg(keys)).await?;
        check_policy(&memory)?;
        Ok(texts)
    }

    async fn replace(&self, change: &Change<'_>) -> Result<bool, Failure> {
        let expires = change.expires.map(|at| at.as_second().to_string()).unwrap_or_default();
        let mut script = script(REPLACE, &[&item_key(change.key), EXPIRIES]);
        script.arg(change.from.unwrap_or_default()).arg(change.to).arg(expires);
        self.query(&script).await.map(|(won,)| won)
    }

    async fn delete(&self, key: &str) -> Result<(), Failure> {
        self.query(&script(DELETE, &[&item_key(key), EXPIRIES])).await
    }

    async fn sweep(&self) -> Result<(), Failure> {
        self.query(&script(SWEEP, &[EXPIRIES])).await
    }
}

fn item_key(key: &str) -> String {
    format!("{PREFIX}{key}")
}

fn script(code: &str, keys: &[&str]) -> Pipeline {
    let mut commands = pipe();
    commands.cmd("EVAL").arg(code).arg(keys.len()).arg(keys);
    commands
}

/// A limit of zero is no comfort: hosted servers report that, and evict all the same.
fn check_policy(memory: &str) -> Result<(), Failure> {
    let problem = match memory.lines().find_map(|line| line.strip_prefix("maxmemory_policy:")).map(str::trim) {
        Some(policy) if policy == "noeviction" || policy.starts_with("volatile-") => return Ok(()),
        Some(policy) => format!("may be evicted, as its server's maxmemory-policy is {policy:.40}"),
        None => "may be evicted, as its server's INFO does not tell its maxmemory-policy".to_owned(),
    };
    Err(Failure::refused(problem)
        .with_fix("set that to noeviction or a volatile-* policy, or keep the state elsewhere"))
}

fn explain(error: &RedisError, redactor: &Redactor) -> Failure {
    let said = redactor.quote(&error.to_string());
    let says = |words: &[&str]| words.iter().any(|word| said.to_uppercase().contains(word));
    let failure = |kind| Failure::new(kind, format!("failed: {said}"));
    if error.kind() == ErrorKind::AuthenticationFailed || says(&["NOAUTH", "WRONGPASS", "NOPERM", "AUTHENTICATION"]) {
        failure(FailureKind::Denied).with_fix("check the password in its URL, and what its user may do")
    } else if says(&["READONLY", "READ ONLY"]) {
        failure(FailureKind::Refused).with_fix("give the primary's address")
    } else if says(&["MOVED"]) {
        failure(FailureKind::Refused).with_fix("Redis Cluster's redirects are not followed, so use a single server")
    } else {
        failure(FailureKind::Uncertain)
    }
}
