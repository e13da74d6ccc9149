//! A burst fills the fleet. Its newest worker keeps a long job while the others are released under a trickle.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use headcount_testbed::{PATIENCE, Process, wait_until};

use super::App;

/// More than a Celery worker prefetches.
const BURST_PER_WORKER: usize = 7;
const TRICKLE_GAP: Duration = Duration::from_millis(500);

pub struct ScaleIn {
    pub from: usize,
    pub to: usize,
    /// The long job lasts at least this long, and until the fleet has shrunk.
    pub long_job: Duration,
    pub interval: &'static str,
    pub idle_time: &'static str,
}

pub struct ScaleInResult {
    /// From the end of the burst.
    pub shrunk_after: Duration,
    pub long_job_ran: Duration,
    pub jobs: usize,
    pub daemon_log: String,
}

impl ScaleIn {
    /// Fails unless every job starts once and ends once.
    pub fn run(&self, app: &mut App) -> Result<ScaleInResult> {
        let Self { from, to, idle_time, .. } = self;
        app.configure(self.interval, &format!("min = {to}\nmax = {from}\nidle_time = '{idle_time}'"))?;
        let daemon = app.start_daemon()?;
        let result = self.play(app, &daemon);
        result
            .with_context(|| format!("the daemon said:\n{}\nthe workers said:\n{}", daemon.output(), app.workers_log()))
    }

    fn play(&self, app: &mut App, daemon: &Process) -> Result<ScaleInResult> {
        let mut jobs: Vec<String> = (0..self.from * BURST_PER_WORKER).map(|index| format!("burst-{index}")).collect();
        for job in &jobs {
            app.send_held(job)?;
        }
        wait_until("every worker to be busy", || app.started().len() >= self.from)?;
        let began = Instant::now();
        let long_job = app.started().pop().context("no job has started")?;
        for job in jobs.iter().filter(|&job| *job != long_job) {
            app.let_end(job)?;
        }

        let mut shrunk_after = None;
        while shrunk_after.is_none() || began.elapsed() < self.long_job {
            ensure!(shrunk_after.is_some() || began.elapsed() < PATIENCE, "{} workers are left", app.workers());
            let job = format!("trickle-{}", jobs.len());
            app.send(&job)?;
            jobs.push(job);
            sleep(TRICKLE_GAP);
            if app.workers() <= self.to {
                shrunk_after.get_or_insert(began.elapsed());
            }
        }
        ensure!(!app.ended().contains(&long_job), "the long job has ended early");
        app.let_end(&long_job)?;
        let long_job_ran = began.elapsed();
        wait_until("every job to end", || app.ended().len() >= jobs.len())?;

        jobs.sort();
        for (event, mut seen) in [("started", app.started()), ("ended", app.ended())] {
            seen.sort();
            ensure!(seen == jobs, "not every job has {event} once: {seen:?}");
        }
        let shrunk_after = shrunk_after.unwrap_or_default();
        Ok(ScaleInResult { shrunk_after, long_job_ran, jobs: jobs.len(), daemon_log: daemon.output() })
    }
}
