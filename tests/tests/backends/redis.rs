//! Redis, against a real server. Celery's and RQ's keys are written by those libraries, and Sidekiq's by hand.

use std::sync::Arc;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use headcount_core::{FailureKind, Timestamp};
use headcount_engine::Queue;
use headcount_testbed::{Redis, Run, Scratch, free_port};
use headcount_tests::contract::{Fault, QueueDriver, WRONG_SECRET, check_queue, eventually};
use serde_json::json;

use crate::support::*;

#[derive(Clone, Copy, PartialEq)]
enum Layout {
    BareList,
    List,
    Stream,
    Celery,
    Sidekiq,
    Rq,
}

/// Works in database 3, which Headcount reads as a user who may not write.
struct Driver {
    layout: Layout,
    client: Option<Client>,
    server: Redis,
}

impl Driver {
    fn start(layout: Layout) -> Result<Self> {
        let mut driver = Self { layout, client: None, server: Redis::start()? };
        driver.run("ACL SETUSER scaler on >sesame ~* &* +@read +@connection +psubscribe")?;
        let url = format!("{}/3", driver.server.url());
        match layout {
            Layout::Celery => driver.client = Some(Client::start("celery", &url, "jobs")?),
            Layout::Rq => driver.client = Some(Client::start("rq", &url, "jobs")?),
            Layout::Stream => drop(driver.run("XGROUP CREATE jobs workers $ MKSTREAM")?),
            _ => {}
        }
        Ok(driver)
    }

    fn run(&self, command: &str) -> Result<String> {
        self.server.cli().args(["-e", "-n", "3"]).args(command.split(' ')).read()
    }

    fn settings(&self) -> String {
        let particulars = match self.layout {
            Layout::BareList => r#""list""#,
            Layout::List => r#""list", processing = "taken""#,
            Layout::Stream => r#""stream", group = "workers""#,
            Layout::Celery => r#""celery", acks_late = true"#,
            Layout::Sidekiq => r#""sidekiq""#,
            Layout::Rq => r#""rq""#,
        };
        let (url, user) = (self.server.url(), r#"username = "scaler", password = "env:sesame""#);
        format!(r#"kind = "redis", url = "{url}/3", {user}, name = "jobs", layout = {particulars}"#)
    }

    /// Tells the library's client, or else runs `commands` once for each job.
    fn order(&mut self, verb: &str, jobs: u64, commands: impl Fn(Layout) -> Vec<String>) -> Result<()> {
        match &mut self.client {
            Some(client) => client.order(verb, jobs),
            None => (0..jobs).flat_map(|_| commands(self.layout)).try_for_each(|command| self.run(&command).map(drop)),
        }
    }
}

fn sidekiq_job(queue: &str) -> String {
    json!({ "queue": queue, "jid": fastrand::u64(..), "enqueued_at": Timestamp::now().as_millisecond() }).to_string()
}

#[async_trait(?Send)]
impl QueueDriver for Driver {
    async fn connect(&self) -> Result<Arc<dyn Queue>> {
        queue(&self.settings())
    }

    async fn connect_with(&self, fault: Fault) -> Result<Option<Arc<dyn Queue>>> {
        let (right, wrong) = match fault {
            Fault::Missing if self.layout != Layout::Stream => return Ok(None),
            Fault::Missing => ("jobs".to_owned(), "absent"),
            Fault::Unreachable => (self.server.url(), "redis://127.0.0.1:9"),
            Fault::Denied => ("sesame".to_owned(), WRONG_SECRET),
        };
        queue(&self.settings().replace(&right, wrong)).map(Some)
    }

    async fn send(&mut self, jobs: u64) -> Result<()> {
        self.order("send", jobs, |layout| match layout {
            Layout::Stream => vec!["XADD jobs * job 1".into()],
            Layout::Sidekiq => vec![format!("LPUSH queue:jobs {}", sidekiq_job("jobs"))],
            _ => vec!["LPUSH jobs 1".into()],
        })
    }

    async fn take(&mut self, jobs: u64) -> Result<()> {
        self.order("take", jobs, |layout| match layout {
            Layout::Stream => vec!["XREADGROUP GROUP workers one COUNT 1 STREAMS jobs >".into()],
            Layout::Sidekiq => vec![
                "RPOP queue:jobs".into(),
                "SADD processes host:1 host:gone".into(),
                format!("HSET host:1:work {} {} other {}", fastrand::u64(..), sidekiq_job("jobs"), sidekiq_job("mail")),
            ],
            _ => vec!["LMOVE jobs taken RIGHT LEFT".into()],
        })
    }

    async fn finish(&mut self) -> Result<()> {
        if self.layout == Layout::Stream {
            let pending = self.run("XPENDING jobs workers - + 99")?;
            let ids: Vec<&str> = pending.lines().filter(|line| line.contains('-')).collect();
            return self.run(&format!("XACK jobs workers {}", ids.join(" "))).map(drop);
        }
        self.order("finish", 1, |_| vec!["DEL taken host:1:work".into()])
    }

    fn sees_running(&self) -> bool {
        self.layout != Layout::BareList
    }

    fn sees_age(&self) -> bool {
        matches!(self.layout, Layout::Stream | Layout::Sidekiq)
    }
}

#[tokio::test]
async fn lists_keep_the_contract() -> Result<()> {
    check_queue(Driver::start(Layout::BareList)?).await?;
    check_queue(Driver::start(Layout::List)?).await
}

#[tokio::test]
async fn a_stream_keeps_the_contract() -> Result<()> {
    check_queue(Driver::start(Layout::Stream)?).await
}

#[tokio::test]
async fn celery_keeps_the_contract() -> Result<()> {
    check_queue(Driver::start(Layout::Celery)?).await
}

#[tokio::test]
async fn sidekiq_keeps_the_contract() -> Result<()> {
    check_queue(Driver::start(Layout::Sidekiq)?).await
}

#[tokio::test]
async fn rq_keeps_the_contract() -> Result<()> {
    check_queue(Driver::start(Layout::Rq)?).await
}

#[tokio::test]
async fn a_task_that_celery_acknowledged_early_keeps_the_queue_from_being_quiet() -> Result<()> {
    let mut driver = Driver::start(Layout::Celery)?;
    let settings = driver.settings().replace(", acks_late = true", "");
    driver.order("work", 0, |_| Vec::new())?;
    driver.send(1).await?;
    eventually(async || {
        let reading = read(&settings).await?;
        ensure!((reading.waiting, reading.running) == (0, Some(0)) && reading.partial.is_some(), "{reading:?}");
        Ok(())
    })
    .await?;
    driver.run("RPUSH may-finish 1")?;
    until(async || Ok(read(&settings).await?.is_quiet())).await
}

#[tokio::test]
async fn scheduled_jobs_start_a_worker_when_due_and_keep_none_while_far_off() -> Result<()> {
    let (mut rq, sidekiq) = (Driver::start(Layout::Rq)?, Driver::start(Layout::Sidekiq)?);
    for seconds in [0, 110, 86_400] {
        rq.order("schedule", seconds, |_| Vec::new())?;
        let due = Timestamp::now().as_second() + seconds as i64;
        sidekiq.run(&format!("ZADD retry {due} {} {due} {}", sidekiq_job("jobs"), sidekiq_job("mail")))?;
    }
    for driver in [rq, sidekiq] {
        let reading = read(&driver.settings()).await?;
        assert_eq!((reading.waiting, reading.delayed), (1, 1));
    }
    Ok(())
}

#[tokio::test]
async fn a_stream_whose_lag_is_unknown_is_counted() -> Result<()> {
    let driver = Driver::start(Layout::Stream)?;
    (1..=5).try_for_each(|id| driver.run(&format!("XADD jobs {id}-0 job 1")).map(drop))?;
    driver.run("XDEL jobs 3-0")?;
    let reading = read(&driver.settings()).await?;
    assert_eq!((reading.waiting, reading.age), (4, None));
    assert_fails(read(&driver.settings().replace("workers", "others")).await, FailureKind::Missing, "no group");
    Ok(())
}

#[tokio::test]
async fn what_cannot_be_seen_is_said() -> Result<()> {
    let driver = Driver::start(Layout::BareList)?;
    assert_says(&queue_advice(&driver.settings()).await?, "never shows that the workers are idle");
    assert_says(&queue_advice(&driver.settings().replace("list", "rq")).await?, "a misspelt one would look empty");
    driver.run("SET jobs 1")?;
    assert_fails(read(&driver.settings()).await, FailureKind::Refused, "check the name and the layout");
    Ok(())
}

#[tokio::test]
async fn tls_is_verified_against_the_private_ca() -> Result<()> {
    let (folder, port) = (Scratch::new()?, free_port()?.to_string());
    issue_certificate(&folder)?;
    let [ca, certificate, key] =
        ["ca.pem", "server.pem", "server.key"].map(|name| folder.path().join(name).display().to_string());
    let tls =
        ["--tls-port", &port, "--tls-cert-file", &certificate, "--tls-key-file", &key, "--tls-auth-clients", "no"];
    let server = Redis::start_with(&tls)?;
    server.cli().args(["LPUSH", "app:jobs", "1"]).read()?;
    let settings = format!(
        r#"kind = "redis", url = "rediss://127.0.0.1:{port}", layout = "list", prefix = "app:", name = "jobs""#
    );
    assert_eq!(read(&format!("{settings}, ca_file = {ca:?}")).await?.waiting, 1);
    assert_fails(read(&settings).await, FailureKind::Refused, "certificate");
    Ok(())
}
