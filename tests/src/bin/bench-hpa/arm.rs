//! One scaler, with a namespace, a Redis database and a Deployment of stock Sidekiq to itself.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use headcount_testbed::{Kubernetes, NOWHERE, Process, Redis, SafeEnv, Tool, binary, workspace_root};
use headcount_tests::contract::eventually;
use headcount_tests::kubernetes::{Kubelet, Namespace};
use jiff::Timestamp;
use redis::Connection;
use serde_json::json;

use crate::load::Job;
use crate::score::{Event, Record, What, seconds};
use crate::{DEPLOYMENT, MAX_WORKERS, QUEUE_KEY, SLOTS, Scaler, TARGET_S, hpa};

/// Sidekiq's own start takes about a second more.
const START_DELAY: Duration = Duration::from_secs(4);
/// Kubernetes' default.
const GRACE_SECONDS: u32 = 30;

pub struct Arm {
    scaler: Scaler,
    folder: PathBuf,
    redis: Connection,
    kubelet: Kubelet,
    daemon: Option<Process>,
    /// When each job was enqueued.
    sent: Vec<f64>,
}

impl Arm {
    /// Returns once the scaler is at work. `settings` are more lines for Headcount's pool.
    pub async fn start(
        scaler: Scaler,
        cluster: &Kubernetes,
        redis: &Redis,
        out: &Path,
        settings: &str,
    ) -> Result<Self> {
        let folder = out.join(scaler.name());
        fs::create_dir(&folder)?;
        File::create(folder.join("events.jsonl"))?;
        let url = scaler.database(&redis.url());
        let namespace = Namespace::create(cluster, scaler.name()).await?;
        // An HPA cannot scale from zero.
        let replicas = if scaler == Scaler::Headcount { 0 } else { 1 };
        namespace.add_workload("deployment", DEPLOYMENT, replicas, GRACE_SECONDS).await?;
        let kubelet = Kubelet::start(&namespace, START_DELAY, sidekiq(url.clone(), folder.join("events.jsonl"))?);
        let redis = redis::Client::open(url.as_str())?.get_connection()?;
        let mut arm = Self { scaler, folder, redis, kubelet, daemon: None, sent: Vec::new() };
        match scaler {
            Scaler::StockHpa => hpa::add_stock(&namespace).await?,
            Scaler::TunedHpa => hpa::add_tuned(&namespace).await?,
            Scaler::Headcount => arm.start_daemon(cluster, &url, settings).await?,
        }
        if replicas > 0 {
            let came_up = eventually(async || arm.events()?.first().map(drop).context("no pod came up")).await;
            arm.kubelet.lives().await?;
            came_up?;
        }
        Ok(arm)
    }

    async fn start_daemon(&mut self, cluster: &Kubernetes, redis_url: &str, settings: &str) -> Result<()> {
        let kubeconfig = cluster.kubeconfig();
        let namespace = self.scaler.name();
        let config = format!(
            r#"listen = "127.0.0.1:0"
[pools.jobs]
queues = [{{ kind = "redis", url = "{redis_url}", layout = "sidekiq", name = "default" }}]
fleet = {{ kind = "kubernetes", namespace = "{namespace}", deployment = "{DEPLOYMENT}", kubeconfig = {kubeconfig:?} }}
rule = {{ kind = "wait-target", wait = "{TARGET_S}s" }}
slots = {SLOTS}
min = 0
max = {MAX_WORKERS}
{settings}
"#
        );
        fs::write(self.folder.join("headcount.toml"), config)?;
        let log = self.folder.join("decisions.log");
        let mut command = Command::new(binary("headcount")?);
        command.safe_env(NOWHERE).current_dir(&self.folder).stderr(File::create(&log)?);
        let mut daemon = Process::spawn_as_is(command.args(["run", "--log=debug", "--config=headcount.toml"]))?;
        let has_ticked = |_: &Process| fs::read_to_string(&log).is_ok_and(|log| log.contains("jobs: "));
        daemon.wait_until("the first tick", has_ticked).with_context(|| format!("see {}", log.display()))?;
        self.daemon = Some(daemon);
        Ok(())
    }

    /// As Sidekiq's client does it.
    pub fn enqueue(&mut self, job: &Job) -> Result<()> {
        let number = self.sent.len();
        let now = seconds(Timestamp::now());
        let payload = json!({
            "class": "Nap", "args": [number, job.duration_s], "queue": "default", "retry": true,
            "jid": format!("{number:024x}"), "created_at": now, "enqueued_at": now,
        });
        redis::pipe().sadd("queues", "default").lpush(QUEUE_KEY, payload.to_string()).exec(&mut self.redis)?;
        self.sent.push(now);
        Ok(())
    }

    pub fn is_done(&self) -> Result<bool> {
        Ok(self.events()?.iter().filter(|event| event.event == What::End).count() >= self.sent.len())
    }

    fn events(&self) -> Result<Vec<Event>> {
        let lines = fs::read_to_string(self.folder.join("events.jsonl"))?;
        lines.lines().map(|line| Ok(serde_json::from_str(line)?)).collect()
    }

    pub async fn finish(mut self) -> Result<Record> {
        ensure!(self.daemon.as_mut().is_none_or(Process::is_running), "Headcount ended: see {}", self.folder.display());
        let record = Record { events: self.events()?, pods: self.kubelet.lives().await?, sent: self.sent };
        fs::write(self.folder.join("record.json"), serde_json::to_vec(&record)?)?;
        Ok(record)
    }
}

/// Sidekiq takes `DYNO` for its host's name, which in a real pod is the pod's.
fn sidekiq(redis_url: String, events: PathBuf) -> Result<impl Fn(&str) -> Command> {
    let tool = Tool::Sidekiq.install()?;
    let job = workspace_root().join("tests/src/bin/bench-hpa/job.rb");
    Ok(move |pod: &str| {
        let mut command = tool.command("sidekiq");
        command.arg("--require").arg(&job).args(["--concurrency", &SLOTS.to_string()]);
        command.env("DYNO", pod).env("REDIS_URL", &redis_url).env("EVENTS", &events);
        command
    })
}
