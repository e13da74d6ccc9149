//! The latest word on each pool, from which metrics and health are served.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use headcount_core::{Reason, Summary};
use headcount_engine::{Decision, Engine, Group, PoolBook, PoolReport, TickHooks, async_trait};
use jiff::Timestamp;
use serde::Serialize;
use tokio::time::Instant;

use crate::Config;

/// Longer than a tick in which every call times out.
const LONGEST_TICK: Duration = Duration::from_secs(180);

#[derive(Default)]
pub(super) struct Board(Mutex<Notices>);

#[derive(Default)]
pub(super) struct Notices {
    pub pools: BTreeMap<String, Notice>,
    pub reload_failed: bool,
    interval: Duration,
}

#[derive(Default)]
pub(super) struct Notice {
    /// `None` while the pool's state cannot be read.
    pub summary: Option<Summary>,
    pub heartbeat: Option<Timestamp>,
    pub failing: bool,
    /// What failed outside the decision, as the state may.
    error: Option<String>,
    pub paused: bool,
    pub tick_took: Option<Duration>,
    pub ticks: u64,
    pub failed_ticks: u64,
    pub released: u64,
    pub idle_worker_hours: f64,
    /// When its last tick ended, or it was configured.
    heard: Option<Instant>,
}

/// Whether the daemon is doing its job.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Health {
    pub status: HealthStatus,
    pub pools: usize,
    /// The pools whose last tick could not read or change something.
    pub failing: Vec<String>,
    /// Why one of them could not use its state, or failed otherwise outside its decision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The last reload was refused, so an older configuration is running.
    pub reload_failed: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum HealthStatus {
    Ok,
    /// Something outside is wrong, which a restart alone would not mend.
    Degraded,
    /// A pool has stopped ticking.
    Stalled,
}

impl Board {
    pub fn read(&self) -> MutexGuard<'_, Notices> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Keeps a notice for each of the configuration's pools, and no other.
    pub fn expect(&self, config: &Config) {
        let mut notices = self.read();
        notices.interval = config.interval();
        notices.pools.retain(|name, _| config.pools.contains_key(name));
        for name in config.pools.keys() {
            notices.pools.entry(name.clone()).or_default().heard = Some(Instant::now());
        }
    }

    pub fn note_reload(&self, succeeded: bool) {
        self.read().reload_failed = !succeeded;
    }

    /// `theirs` is the last decision of the replica that held the lease.
    fn post(&self, report: &PoolReport, theirs: Option<&Decision>, took: Duration) {
        let mut notices = self.read();
        let Some(notice) = notices.pools.get_mut(&report.pool) else { return };
        let decision = report.decision.as_ref().or(theirs);
        notice.summary = decision.map(|decision| decision.summary.clone());
        notice.heartbeat = decision.filter(|last| !last.failed()).map(|last| last.at).max(notice.heartbeat);
        notice.failing = report.failed() || theirs.is_some_and(Decision::failed);
        notice.error = report.errors.first().map(ToString::to_string);
        notice.paused =
            decision.is_some_and(|last| last.reasons.iter().any(|why| matches!(why, Reason::Paused { .. })));
        notice.tick_took = Some(took);
        notice.ticks += 1;
        notice.failed_ticks += u64::from(report.failed());
        notice.released += u64::from(report.decision.as_ref().map_or(0, Decision::released));
        let service = report.decision.as_ref().and_then(|ours| ours.summary.service.as_ref());
        notice.idle_worker_hours += service.map_or(0.0, |service| service.idle_worker_hours);
        notice.heard = Some(Instant::now());
    }

    pub fn health(&self) -> Health {
        let notices = self.read();
        let failing: Vec<String> =
            notices.pools.iter().filter(|(_, notice)| notice.failing).map(|(name, _)| name.clone()).collect();
        let overdue = |notice: &Notice| notice.heard.is_some_and(|at| at.elapsed() > notices.interval + LONGEST_TICK);
        let status = if notices.pools.values().any(overdue) {
            HealthStatus::Stalled
        } else if notices.reload_failed || !failing.is_empty() {
            HealthStatus::Degraded
        } else {
            HealthStatus::Ok
        };
        let error = notices.pools.values().find_map(|notice| notice.error.clone());
        Health { status, pools: notices.pools.len(), failing, error, reload_failed: notices.reload_failed }
    }
}

/// Puts the result of each tick on the board.
pub(super) struct Recorder {
    pub engine: Arc<Engine>,
    pub board: Arc<Board>,
}

#[async_trait]
impl TickHooks for Recorder {
    async fn ticked(&self, group: &Group, reports: Vec<PoolReport>, took: Duration) {
        for (report, connected) in reports.iter().zip(&group.pools) {
            // Another replica had the lease. Its decision is shown here too, so that both serve the same figures.
            let mut theirs = None;
            if report.decision.is_none() && !report.failed() {
                let stored = PoolBook::new(self.engine.store(), &connected.pool).read().await;
                theirs = stored.ok().and_then(|stored| stored.state.last);
            }
            self.board.post(report, theirs.as_ref(), took);
        }
    }
}
