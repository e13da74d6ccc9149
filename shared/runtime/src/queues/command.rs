//! Any program that prints a queue's counts as JSON.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use headcount_config::{CommandLine, NameChecks, QueueSettings, SecretVariables, Variables};
use headcount_core::spec::{Pool, Problems, QueueAbilities, WorkerMode};
use headcount_core::{Failure, OldestAge, QueueReading};
use headcount_engine::{Advice, Queue, QueueExtras};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::program::Runner;
use crate::{Context, QueueBackend};

/// Any program that prints the counts as JSON. For the daemon only.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CommandQueue {
    /// A program that prints the counts, as in {"waiting": 12, "running": 3}.
    pub command: CommandLine,
    /// What to call the queue. The default is the program.
    pub name: Option<String>,
    /// More environment variables for it.
    #[serde(default)]
    pub env: Variables,
    /// Environment variables whose values are secrets.
    #[serde(default)]
    pub secrets: SecretVariables,
}

impl QueueSettings for CommandQueue {
    fn name(&self) -> &str {
        self.name.as_deref().unwrap_or(self.command.shown())
    }

    fn abilities(&self) -> QueueAbilities {
        QueueAbilities { is_local: true, ..QueueAbilities::default() }
    }

    fn check(&self, problems: &mut Problems) {
        problems.check_name("name", self.name());
        problems.check_variables(&self.env, &self.secrets);
    }
}

#[async_trait]
impl QueueBackend for CommandQueue {
    async fn connect(&self, context: &Context) -> Result<Arc<dyn Queue>, Failure> {
        let CommandQueue { command, env, secrets, .. } = self.clone();
        Ok(Arc::new(Command { line: command, runner: Runner { context: context.clone(), env, secrets } }))
    }
}

struct Command {
    line: CommandLine,
    runner: Runner,
}

/// A misspelt `running` would hide jobs, so unknown keys are refused.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Counts {
    waiting: u64,
    running: Option<u64>,
    delayed: Option<u64>,
    /// Of the delayed jobs, those that are due within minutes.
    due_soon: Option<u64>,
    oldest_age_seconds: Option<f64>,
    longest_running_seconds: Option<f64>,
    /// A running total of the jobs that have ended.
    finished: Option<u64>,
    #[serde(default)]
    paused: bool,
    #[serde(default)]
    needs_worker: bool,
}

#[async_trait]
impl Queue for Command {
    async fn read(&self, _: QueueExtras) -> Result<QueueReading, Failure> {
        let counts: Counts = self.runner.run(&self.line, &[]).await?.ok()?.json()?;
        let due_soon = counts.due_soon.unwrap_or(0);
        let delayed = counts.delayed.unwrap_or(0).max(due_soon);
        let duration = |seconds: Option<f64>| Duration::try_from_secs_f64(seconds?).ok();
        Ok(QueueReading {
            waiting: counts.waiting,
            running: counts.running,
            delayed,
            due_later: delayed - due_soon,
            needs_worker: counts.needs_worker,
            age: duration(counts.oldest_age_seconds).map(OldestAge::Exact),
            longest_running: duration(counts.longest_running_seconds),
            finished: counts.finished,
            paused: counts.paused,
            ..QueueReading::default()
        })
    }

    async fn inspect(&self, pool: &Pool) -> Vec<Advice> {
        let blind = self.read(QueueExtras::default()).await.is_ok_and(|reading| reading.running.is_none());
        Vec::from_iter((blind && pool.workers == WorkerMode::Unknown).then(|| {
            Advice::warning(
                format!(
                    "{} prints no count of running jobs, so it never shows that the workers are idle",
                    self.line.shown()
                ),
                "print \"running\" too, or set workers = \"agent\"",
            )
        }))
    }
}
