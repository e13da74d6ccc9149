//! Redis, against a real server. Celery's and RQ's keys are written by those libraries, and Sidekiq's by hand.

mod celery;
mod rq;
mod sidekiq;
mod stream;

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use headcount_core::{FailureKind, QueueReading, Timestamp};
use headcount_engine::Queue;
use headcount_testbed::{Redis, Run, Scratch, Tool, free_port};
use headcount_tests::contract::{Fault, QueueDriver, WRONG_SECRET, check_queue};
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
        Self::start_on(Tool::Redis, layout)
    }

    fn start_on(tool: Tool, layout: Layout) -> Result<Self> {
        let mut driver = Self { layout, client: None, server: Redis::start_from(tool, &[])? };
        driver.run("ACL SETUSER scaler on >sesame ~* &* +@read +@connection +select +psubscribe")?;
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

    /// Runs a Lua statement for each `i` from 1, in which `body` is a string of this many bytes.
    fn repeat(&self, times: u32, bytes: u32, statement: &str) -> Result<()> {
        let script = format!("local body = string.rep('x', {bytes}) for i = 1, {times} do {statement} end");
        self.server.cli().args(["-e", "-n", "3", "EVAL", &script, "0"]).read().map(drop)
    }

    fn tell(&mut self, verb: &str, number: u64) -> Result<()> {
        self.order(verb, number, |_| Vec::new())
    }

    async fn until_a_job_runs(&self) -> Result<()> {
        until(async || Ok(self.run("CLIENT LIST")?.contains("cmd=blpop"))).await
    }

    /// A reading, which must have kept to its budget.
    async fn read_frugally(&self) -> Result<QueueReading> {
        self.run("CONFIG RESETSTAT")?;
        let reading = read(&self.settings()).await?;
        let stats = self.run("INFO stats")?;
        let sent = stats.lines().find_map(|line| line.strip_prefix("total_net_output_bytes:"));
        let sent: u32 = sent.unwrap_or_default().trim().parse()?;
        assert!(sent < 5_000_000, "one reading took {sent} bytes");
        Ok(reading)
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
async fn scheduled_jobs_start_a_worker_when_due_and_keep_none_while_far_off() -> Result<()> {
    let (mut rq, sidekiq) = (Driver::start(Layout::Rq)?, Driver::start(Layout::Sidekiq)?);
    for seconds in [0, 110, 86_400] {
        rq.order("schedule", seconds, |_| Vec::new())?;
        let due = Timestamp::now().as_second() + seconds as i64;
        sidekiq.run(&format!("ZADD retry {due} {} {due} {}", sidekiq_job("jobs"), sidekiq_job("mail")))?;
    }
    for driver in [rq, sidekiq] {
        let reading = read(&driver.settings()).await?;
        assert_eq!((reading.waiting, reading.delayed, reading.due_later, reading.needs_worker), (1, 2, 1, true));
        for set in ["retry", "rq:scheduled:jobs"] {
            driver.run(&format!("ZREMRANGEBYSCORE {set} 0 {}", Timestamp::now().as_second() + 3600))?;
        }
        let reading = read(&driver.settings()).await?;
        assert_eq!((reading.delayed, reading.is_quiet(), reading.needs_worker), (1, true, false));
    }
    Ok(())
}

#[tokio::test]
async fn a_job_that_has_been_taken_needs_a_worker_to_finish_or_recover_it() -> Result<()> {
    for layout in [Layout::List, Layout::Stream, Layout::Celery, Layout::Rq] {
        let mut driver = Driver::start(layout)?;
        let queue = driver.connect().await?;
        driver.send(1).await?;
        driver.take(1).await?;
        assert!(read_until(&queue, |reading| reading.running == Some(1)).await?.needs_worker);
        driver.finish().await?;
        assert!(!read_until(&queue, QueueReading::is_quiet).await?.needs_worker);
    }
    Ok(())
}

#[tokio::test]
async fn what_cannot_be_seen_is_said() -> Result<()> {
    let driver = Driver::start(Layout::BareList)?;
    assert_says(&queue_advice(&driver.settings()).await?, "never shows that the workers are idle");
    assert_says(&queue_advice(&driver.settings().replace("list", "rq")).await?, "a misspelt one would look empty");
    driver.run("SADD _kombu.binding.jobs jobs")?;
    assert_says(&queue_advice(&driver.settings()).await?, "is Celery's, which acknowledges");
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
