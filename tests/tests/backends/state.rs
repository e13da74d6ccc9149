//! The state in Redis, Valkey and PostgreSQL.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use headcount_config::StateLocation;
use headcount_core::FailureKind;
use headcount_databases::{DatabaseStore, Role};
use headcount_runtime::LocalSecrets;
use headcount_store::{AgentBook, Item, Store, Update, get_one};
use headcount_testbed::{NOWHERE, Postgres, Process, Redis, Run, Scratch, Tool, binary};
use headcount_tests::agents::agent_command;
use headcount_tests::contract::store::contract;
use headcount_tests::fakes::relay::with_tls;
use jiff::Timestamp;

use crate::site::Site;
use crate::support::*;

const PASSWORD: &str = "hunter2/@";
const IN_URL: &str = "hunter2%2F%40";

fn open_as(state: &str, role: Role) -> Result<DatabaseStore> {
    match StateLocation::try_from(state.to_owned()) {
        Ok(StateLocation::Database(database)) => Ok(DatabaseStore::new(&database, Arc::new(LocalSecrets), role)),
        other => bail!("{state} is {other:?}"),
    }
}

fn open(state: &str) -> Result<DatabaseStore> {
    open_as(state, Role::Scaler)
}

fn set_x() -> Update {
    Update::default().set("x", Some(&1))
}

fn with_user(server: &Postgres) -> Result<String> {
    server.sql(&format!("CREATE USER scaler PASSWORD '{PASSWORD}'; GRANT CREATE ON SCHEMA public TO scaler"))?;
    Ok(format!("postgresql://scaler:{IN_URL}@127.0.0.1:{}/postgres", server.port()))
}

/// The contract, and then expiry and a restart that keeps the data.
async fn exercise(state: &str, restart: impl FnOnce() -> Result<()>) -> Result<()> {
    let store = open(state)?;
    contract(&store).await;

    store.update("old", &set_x().expiring(Timestamp::now() - Duration::from_secs(60))).await?;
    store.update("old", &set_x()).await?;
    restart()?;
    store.update("after", &set_x()).await?;
    // A scaler sweeps as it first writes.
    open(state)?.update("after", &set_x()).await?;
    let items = store.get(&["old", "kept", "after"].map(str::to_owned)).await?;
    assert_eq!(Vec::from_iter(items.iter().map(Item::len)), [0, 1, 1]);
    Ok(())
}

/// An emptied state stops the scaler, and tells an agent nothing, though its reports are kept.
async fn lose(state: &str, empty: impl FnOnce() -> Result<String>) -> Result<()> {
    let scaler = open(state)?;
    let agent = open_as(state, Role::Agent)?;
    scaler.update("pool", &set_x()).await?;
    agent.update("record", &set_x()).await?;
    empty()?;
    assert_fails(agent.update("record", &set_x()).await, FailureKind::Uncertain, "last drain and grant stand");
    assert_fails(scaler.update("pool", &set_x()).await, FailureKind::Missing, "restart the daemon");
    let items = open(state)?.get(&["pool", "record"].map(str::to_owned)).await?;
    assert_eq!(Vec::from_iter(items.iter().map(Item::len)), [0, 1]);

    let newcomer = AgentBook(Arc::new(open_as(state, Role::Agent)?));
    assert_fails(newcomer.needs_grant("jobs").await, FailureKind::NotYet, "start the scaler");
    AgentBook(Arc::new(open(state)?)).publish_terms("jobs", "fleet", true).await?;
    assert_eq!(newcomer.needs_grant("jobs").await, Ok(Some(true)));
    Ok(())
}

#[tokio::test]
async fn redis_and_valkey_keep_the_contract_through_a_restart_and_tell_of_a_loss() -> Result<()> {
    for tool in [Tool::Redis, Tool::OldRedis, Tool::Valkey] {
        let folder = Scratch::new()?;
        let mut server = Redis::start_from(tool, &["--dir", &folder.path().to_string_lossy()])?;
        let state = format!("{}/3", server.url());
        exercise(&state, || server.cli().arg("SAVE").read().and_then(|_| server.restart())).await?;
        lose(&state, || server.cli().arg("FLUSHALL").read()).await?;
    }
    Ok(())
}

#[tokio::test]
async fn postgres_keeps_the_contract_through_a_restart_and_tells_of_a_loss() -> Result<()> {
    let mut server = Postgres::start()?;
    let state = server.url();
    assert_eq!(get_one(&open(&state)?, "a").await?, Item::new());
    assert_eq!(server.sql("SELECT to_regclass('headcount_state')")?.trim(), "");
    let stores = [open(&state)?, open(&state)?, open(&state)?];
    futures::future::try_join_all(stores.iter().map(async |store| store.update("first", &set_x()).await)).await?;

    exercise(&state, || server.restart()).await?;
    lose(&state, || server.sql("DROP TABLE headcount_state")).await?;
    let elsewhere = open_as(&format!("{state}-misspelt"), Role::Agent)?;
    assert_fails(get_one(&elsewhere, "a").await, FailureKind::Refused, "create the database");
    Ok(())
}

#[tokio::test]
async fn a_redis_that_may_evict_the_state_is_refused_even_with_no_config_command() -> Result<()> {
    let evicting = Redis::start_with(&["--maxmemory-policy", "allkeys-lru", "--rename-command", "CONFIG", ""])?;
    assert_fails(open(&evicting.url())?.update("a", &set_x()).await, FailureKind::Refused, "allkeys-lru");
    assert_eq!(evicting.cli().arg("DBSIZE").read()?.trim(), "0");

    let server = Redis::start_with(&["--maxmemory-policy", "volatile-lru"])?;
    let store = open(&server.url())?;
    store.update("record", &set_x().expiring(Timestamp::now() + Duration::from_secs(60))).await?;
    server.cli().args(["SET", "cached", "1", "EX", "600"]).read()?;
    server.cli().args(["CONFIG", "SET", "maxmemory", "1"]).read()?;
    until(async || Ok(server.cli().args(["EXISTS", "cached"]).read()?.trim() == "0")).await?;
    assert_eq!(get_one(&store, "record").await?.len(), 1);

    server.cli().args(["CONFIG", "SET", "maxmemory", "0", "maxmemory-policy", "allkeys-random"]).read()?;
    assert_fails(get_one(&store, "record").await, FailureKind::Refused, "set that to noeviction");
    Ok(())
}

#[tokio::test]
async fn tls_is_verified_and_a_password_is_rotated_and_never_shown() -> Result<()> {
    let folder = Scratch::new()?;
    issue_certificate(&folder)?;
    let [ca, certificate, key] = ["ca.pem", "server.pem", "server.key"].map(|name| folder.path().join(name));
    let redis = Redis::start_with(&["--requirepass", PASSWORD])?;
    let mut postgres = Postgres::start()?;
    let postgres_url = format!("{}?sslmode=require", with_user(&postgres)?);
    let state = format!("file:{}", folder.write("url", &postgres_url)?.display());
    assert_fails(get_one(&open(&state)?, "a").await, FailureKind::Refused, "?sslmode=disable");
    postgres.add_tls(&certificate, &key)?;

    let redis_url = format!("rediss://:{IN_URL}@127.0.0.1:{}", with_tls(redis.port(), &certificate, &key).await?);
    for url in [redis_url, postgres_url] {
        let store = open(&format!("{state}?ca_file={}", ca.display()))?;
        for (wrong, words) in [
            (url.replace("%2F", "x"), "password"),
            (url.replace("%2F", "/"), "percent-encode"),
            (url.replace("127.0.0.1", "localhost"), "not valid for name"),
        ] {
            folder.write("url", wrong)?;
            let failure = get_one(&store, "a").await.unwrap_err();
            assert!(failure.message.contains(words) && !failure.message.contains("hunter2"), "{failure}");
        }
        folder.write("url", url)?;
        store.update("a", &set_x()).await?;
        assert_fails(get_one(&open(&state)?, "a").await, FailureKind::Refused, "?ca_file=PATH");
        assert_eq!(get_one(&open(&format!("{state}?insecure_skip_verify=true"))?, "a").await?.len(), 1);
    }
    Ok(())
}

/// The daemon starts a guarded worker, and lets it go only when its job is done. `dump` gives all that is stored.
fn steer_a_guard(url: &str, dump: impl Fn() -> Result<String>) -> Result<()> {
    let worker = "trap 'until [ -e finish ]; do sleep 0.1; done; echo finished >> done; exit' TERM; \
                  echo started >> done; while kill -0 $PPID; do sleep 0.1; done";
    let site = Site::new(&format!(
        "state = 'env:STATE_URL'\ninterval = '1s'\n[pools.jobs]\n\
         queues = [{{ kind = 'command', command = ['cat', 'counts'] }}]\n\
         fleet = {{ kind = 'processes', command = [{:?}, 'guard', '--', 'sh', '-c', {worker:?}] }}\n\
         workers = 'agent'\nidle_time = '0s'\nmin = 0\nmax = 1",
        binary("headcount-agent")?
    ))?;
    let home = site.folder.path();
    let headcount = |arguments| {
        let mut command = site.headcount(arguments)?;
        command.env("STATE_URL", url).env("RUNTIME_DIRECTORY", home).env("HEADCOUNT_MARKER", home.join("keep"));
        anyhow::Ok(command)
    };
    let done = || std::fs::read_to_string(home.join("done")).unwrap_or_default();
    let status = || headcount("status").and_then(|mut command| command.read()).unwrap_or_default();
    let roster = home.join("env-STATE-URL.workers/jobs");

    site.need(1)?;
    let mut daemon = Process::spawn(&mut headcount("run")?)?;
    daemon.wait_until("the worker", |_| done() == "started\n")?;
    site.need(0)?;
    daemon.wait_until("the drain", |_| status().contains("draining"))?;
    site.folder.write("finish", "")?;
    daemon.wait_until("the release", |_| {
        std::fs::read_dir(&roster)
            .is_ok_and(|files| files.flatten().all(|file| file.path().extension().is_none_or(|kind| kind != "json")))
    })?;
    assert_eq!(done(), "started\nfinished\n");
    headcount("pause jobs")?.read()?;
    assert_says(&status(), "PAUSED");
    assert!(daemon.terminate()?.success());

    let agents_log = std::fs::read_to_string(roster.join("output.log"))?;
    assert_says(&agents_log, "Confirmed");
    let said = [daemon.output(), agents_log, status(), headcount("check")?.read()?, headcount("explain jobs")?.read()?];
    for text in said.into_iter().chain([dump()?]) {
        assert!(!text.is_empty() && !text.contains("hunter2"), "{text}");
    }
    Ok(())
}

#[test]
fn a_daemon_drains_a_guard_through_redis() -> Result<()> {
    let server = Redis::start_with(&["--requirepass", PASSWORD])?;
    let all = "return redis.call('MGET', unpack(redis.call('KEYS', '*')))";
    let dump = || server.cli().env("REDISCLI_AUTH", PASSWORD).args(["EVAL", all, "0"]).read();
    steer_a_guard(&format!("redis://:{IN_URL}@127.0.0.1:{}", server.port()), dump)
}

#[test]
fn a_daemon_drains_a_guard_through_postgres() -> Result<()> {
    let server = Postgres::start()?;
    steer_a_guard(&with_user(&server)?, || server.sql("SELECT * FROM headcount_state"))
}

#[test]
fn an_agent_says_at_once_that_its_secret_is_not_set() -> Result<()> {
    let home = Scratch::new()?;
    let arguments = ["guard", "--pool", "p", "--worker-id", "w", "--state", "env:NO_SUCH_URL", "--", "true"];
    let mut agent = Process::spawn(agent_command(NOWHERE, home.path())?.args(arguments))?;
    assert_eq!(agent.wait()?.code(), Some(2));
    assert_says(&agent.output(), "env:NO_SUCH_URL cannot be read");
    Ok(())
}
