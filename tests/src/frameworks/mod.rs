//! Stock Sidekiq, Celery and RQ workers in a `processes` fleet, with their broker and a program that sends them jobs.

mod broker;
mod scale_in;

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use headcount_testbed::{Installed, NOWHERE, Process, SafeEnv, Scratch, Tool, binary, wait_until};

pub use broker::Broker;
use broker::{PASSWORD, USER};
pub use scale_in::{ScaleIn, ScaleInResult};

const FILES: [(&str, &str); 4] = [
    ("job.py", include_str!("job.py")),
    ("celery_app.py", include_str!("celery_app.py")),
    ("rq_app.py", include_str!("rq_app.py")),
    ("sidekiq_app.rb", include_str!("sidekiq_app.rb")),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stock {
    Sidekiq,
    CeleryOnRedis,
    CeleryOnRabbitMq,
    Rq,
}

impl Stock {
    /// A shell's line for a worker with one slot.
    pub fn worker_line(self) -> &'static str {
        match self {
            Self::Sidekiq => "sidekiq -r ./sidekiq_app.rb -c 1",
            Self::CeleryOnRedis | Self::CeleryOnRabbitMq => {
                "celery -A celery_app worker -c 1 -n $HEADCOUNT_WORKER_ID@%h"
            }
            Self::Rq => "rq worker -c rq_app",
        }
    }
}

pub struct App {
    pub stock: Stock,
    producer: Process,
    tool: Installed,
    /// The fleet's workers end when it goes.
    folder: Scratch,
    pub broker: Broker,
}

impl App {
    pub fn start(stock: Stock) -> Result<Self> {
        let broker = Broker::start(stock)?;
        let folder = Scratch::new()?;
        for (name, text) in FILES {
            folder.write(name, text)?;
        }
        let (tool, program, script) = match stock {
            Stock::Sidekiq => (Tool::Sidekiq, "ruby", "sidekiq_app.rb"),
            Stock::CeleryOnRedis | Stock::CeleryOnRabbitMq => (Tool::PythonQueues, "python", "celery_app.py"),
            Stock::Rq => (Tool::PythonQueues, "python", "rq_app.py"),
        };
        let tool = tool.install()?;
        let mut producer = tool.command(program);
        producer.arg(script).current_dir(folder.path()).env("BROKER_URL", broker.url());
        let producer = Process::spawn_as_is(producer.stdin(Stdio::piped()).stdout(Stdio::null()))?;
        Ok(Self { stock, producer, tool, folder, broker })
    }

    /// Writes a pool called "jobs". It has a `workers` line only where that has no default.
    pub fn configure(&self, interval: &str, settings: &str) -> Result<()> {
        let (layout, name) = match self.stock {
            Stock::Sidekiq => ("sidekiq", "default"),
            Stock::CeleryOnRedis | Stock::CeleryOnRabbitMq => ("celery", "celery"),
            Stock::Rq => ("rq", "default"),
        };
        let server = match &self.broker {
            Broker::RabbitMq(rabbit) => format!("kind = 'rabbitmq', url = '{}'", rabbit.management_url()),
            Broker::Redis(redis) => format!("kind = 'redis', url = '{}', layout = '{layout}'", redis.url()),
        };
        let password = self.folder.write("password", PASSWORD)?;
        let queue = format!("{server}, name = '{name}', username = '{USER}', password = 'file:{}'", password.display());
        let workers = if self.stock == Stock::CeleryOnRabbitMq { "workers = 'celery'" } else { "" };
        let config = format!(
            "state = 'state'\ninterval = '{interval}'\n[pools.jobs]\nqueues = [{{ {queue} }}]\n\
             fleet = {{ kind = 'processes', command = ['sh', '-c', 'exec {}'] }}\n\
             rule = {{ kind = 'queue-size', items_per_instance = 1 }}\n{workers}\n{settings}\n",
            self.stock.worker_line()
        );
        Ok(fs::write(self.config_file(), config)?)
    }

    pub fn config_file(&self) -> PathBuf {
        self.folder.path().join("headcount.toml")
    }

    /// `line` is split at spaces.
    pub fn headcount(&self, line: &str) -> Result<Command> {
        let mut command = self.command(binary("headcount")?);
        command.args(line.split_whitespace());
        Ok(command)
    }

    pub fn start_daemon(&self) -> Result<Process> {
        Process::spawn(&mut self.headcount("run --listen 127.0.0.1:0")?)
    }

    /// A worker outside the fleet.
    pub fn start_worker(&self, line: &str) -> Result<Process> {
        Process::spawn(self.command("sh".into()).args(["-c", &format!("exec {line}")]))
    }

    fn command(&self, program: PathBuf) -> Command {
        let mut command = Command::new(program);
        command.safe_env(NOWHERE).current_dir(self.folder.path());
        command.env("PATH", self.tool.search_path()).env("BROKER_URL", self.broker.url());
        command.env_remove("HEADCOUNT_LISTEN").env_remove("HEADCOUNT_LOG");
        command
    }

    pub fn send(&mut self, job: &str) -> Result<()> {
        let input = self.producer.child().stdin.as_mut().context("the producer has no input")?;
        Ok(writeln!(input, "{job}")?)
    }

    /// Sends a job that runs until [`Self::let_end`].
    pub fn send_held(&mut self, job: &str) -> Result<()> {
        self.folder.write(&format!("{job}.hold"), "")?;
        self.send(job)
    }

    pub fn let_end(&self, job: &str) -> Result<()> {
        Ok(fs::remove_file(self.folder.path().join(format!("{job}.hold")))?)
    }

    /// In order. A job that has started twice is there twice.
    pub fn started(&self) -> Vec<String> {
        self.jobs_at("start ")
    }

    pub fn ended(&self) -> Vec<String> {
        self.jobs_at("end ")
    }

    fn jobs_at(&self, event: &str) -> Vec<String> {
        self.read("jobs.log").lines().filter_map(|line| line.strip_prefix(event)).map(str::to_owned).collect()
    }

    pub fn wait_for_start(&self, job: &str) -> Result<()> {
        wait_until(&format!("job {job} to start"), || self.started().iter().any(|started| started == job))
    }

    /// The fleet's processes, with those that are shutting down.
    pub fn workers(&self) -> usize {
        let records = fs::read_dir(self.folder.path().join("state.workers/jobs")).into_iter().flatten().flatten();
        records.filter(|record| record.path().extension().is_some_and(|it| it == "json")).count()
    }

    pub fn workers_log(&self) -> String {
        self.read("state.workers/jobs/output.log")
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.folder.path().join(name)).unwrap_or_default()
    }
}

/// Runs `run` for each at once, as they mostly wait.
pub fn side_by_side<T: Send>(stocks: &[Stock], run: impl Fn(Stock) -> Result<T> + Sync) -> Result<Vec<T>> {
    let run = &run;
    std::thread::scope(|scope| {
        let start = |&stock| scope.spawn(move || run(stock).with_context(|| format!("with {stock:?}")));
        let threads: Vec<_> = stocks.iter().map(start).collect();
        threads.into_iter().map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
    })
}
