//! What the last tick of each pool found, from which metrics and health are served.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use headcount_core::{Reason, Summary};
use headcount_engine::{Decision, Engine, Group, PoolBook, PoolReport, TickHooks, async_trait};
use headcount_store::lock;
use jiff::Timestamp;
use serde::Serialize;
use tokio::time::Instant;

use crate::Config;

/// Longer than a tick in which every call times out.
const LONGEST_TICK: Duration = Duration::from_secs(180);

#[derive(Default)]
pub(super) struct Status(Mutex<Snapshot>);

#[derive(Default)]
pub(super) struct Snapshot {
    pub pools: BTreeMap<String, PoolStatus>,
    pub reload_failed: bool,
    interval: Duration,
}

#[derive(Default)]
pub(super) struct PoolStatus {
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
    last_tick_end: Option<Instant>,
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

impl Status {
    pub fn lock(&self) -> MutexGuard<'_, Snapshot> {
        lock(&self.0)
    }

    /// Keeps the status of the configuration's pools, and of no others.
    pub fn set_pools(&self, config: &Config) {
        let mut snapshot = self.lock();
        snapshot.interval = config.interval();
        snapshot.pools.retain(|name, _| config.pools.contains_key(name));
        for name in config.pools.keys() {
            snapshot.pools.entry(name.clone()).or_default().last_tick_end = Some(Instant::now());
        }
    }

    pub fn record_reload(&self, succeeded: bool) {
        self.lock().reload_failed = !succeeded;
    }

    /// `replica_decision` is the last decision of the replica that held the lease.
    fn record_tick(&self, report: &PoolReport, replica_decision: Option<&Decision>, took: Duration) {
        let mut snapshot = self.lock();
        let Some(pool) = snapshot.pools.get_mut(&report.pool) else { return };
        let decision = report.decision.as_ref().or(replica_decision);
        pool.summary = decision.map(|decision| decision.summary.clone());
        pool.heartbeat = decision.filter(|last| !last.failed()).map(|last| last.at).max(pool.heartbeat);
        pool.failing = report.failed() || replica_decision.is_some_and(Decision::failed);
        pool.error = report.errors.first().map(ToString::to_string);
        pool.paused = decision.is_some_and(|last| last.reasons.iter().any(|why| matches!(why, Reason::Paused { .. })));
        pool.tick_took = Some(took);
        pool.ticks += 1;
        pool.failed_ticks += u64::from(report.failed());
        pool.released += u64::from(report.decision.as_ref().map_or(0, Decision::released));
        let service = report.decision.as_ref().and_then(|ours| ours.summary.service.as_ref());
        pool.idle_worker_hours += service.map_or(0.0, |service| service.idle_worker_hours);
        pool.last_tick_end = Some(Instant::now());
    }

    pub fn health(&self) -> Health {
        let snapshot = self.lock();
        let failing: Vec<String> =
            snapshot.pools.iter().filter(|(_, pool)| pool.failing).map(|(name, _)| name.clone()).collect();
        let overdue =
            |pool: &PoolStatus| pool.last_tick_end.is_some_and(|at| at.elapsed() > snapshot.interval + LONGEST_TICK);
        let status = if snapshot.pools.values().any(overdue) {
            HealthStatus::Stalled
        } else if snapshot.reload_failed || !failing.is_empty() {
            HealthStatus::Degraded
        } else {
            HealthStatus::Ok
        };
        let error = snapshot.pools.values().find_map(|pool| pool.error.clone());
        Health { status, pools: snapshot.pools.len(), failing, error, reload_failed: snapshot.reload_failed }
    }
}

/// Keeps the status up to date with each tick.
pub(super) struct Recorder {
    pub engine: Arc<Engine>,
    pub status: Arc<Status>,
}

#[async_trait]
impl TickHooks for Recorder {
    async fn ticked(&self, group: &Group, reports: Vec<PoolReport>, took: Duration) {
        for (report, connected) in reports.iter().zip(&group.pools) {
            // Another replica had the lease. Its decision is shown here too, so that both serve the same figures.
            let mut replica_decision = None;
            if report.decision.is_none() && !report.failed() {
                let stored = PoolBook::new(self.engine.store(), &connected.pool).read().await;
                replica_decision = stored.ok().and_then(|stored| stored.state.last);
            }
            self.status.record_tick(report, replica_decision.as_ref(), took);
        }
    }
}
