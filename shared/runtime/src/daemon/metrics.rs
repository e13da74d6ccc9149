//! The Prometheus metrics. A figure that is not known has no sample, rather than a zero or an old value.

use std::sync::atomic::AtomicU64;

use headcount_core::Summary;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use super::status::{PoolStatus, Status};

/// A metric's name, its help, and how to read it.
type Metric<From, Value> = (&'static str, &'static str, fn(&From) -> Value);
type ByPool<M> = Family<[(&'static str, String); 1], M>;

const OF_DECISION: &[Metric<Summary, Option<f64>>] = &[
    ("jobs_waiting", "Jobs waiting", |summary| Some(summary.waiting? as f64)),
    ("jobs_running", "Jobs running", |summary| Some(summary.running? as f64)),
    ("jobs_delayed", "Jobs delayed", |summary| Some(summary.delayed? as f64)),
    ("jobs_held", "Waiting jobs that a profile or a paused queue holds back", |summary| {
        summary.waiting.and(Some(summary.held as f64))
    }),
    ("job_age_seconds", "How long jobs that may run have waited", |summary| summary.age_s),
    ("workers", "Workers booting or in service", |summary| Some(summary.workers?.into())),
    ("workers_wanted", "Workers that the pool wants, within its limits", |summary| Some(summary.wanted?.into())),
    ("workers_desired", "The fleet's desired size, as observed", |summary| Some(summary.desired?.into())),
    ("workers_booting", "Workers booting", |summary| summary.workers.and(Some(summary.booting.into()))),
    ("workers_idle", "Workers with no job", |summary| Some(summary.idle?.into())),
    ("workers_draining", "Workers that take no more jobs", |summary| {
        summary.workers.and(Some(summary.draining.into()))
    }),
    ("workers_not_working", "Workers that never came up, or cannot work", |summary| {
        summary.workers.and(Some(summary.not_working.into()))
    }),
    ("workers_surplus", "Workers beyond those wanted", |summary| summary.workers.and(Some(summary.surplus.into()))),
    ("workers_stuck", "Surplus that has outlived two chances of release", |summary| {
        summary.workers.and(Some(summary.stuck_surplus.into()))
    }),
    ("wait_p95_seconds", "The wait within which 95% of recent jobs started; see waits_estimated", |summary| {
        summary.service.as_ref()?.p95_wait_s
    }),
    ("jobs_on_target_ratio", "The share of recent jobs that met the target; see waits_estimated", |summary| {
        summary.service.as_ref()?.on_target
    }),
    ("waits_estimated", "1 while the waits are estimates from the queues' counts, as no agent times them", |summary| {
        Some(summary.service.as_ref()?.waits_are_estimated.into())
    }),
    ("target_unreachable", "1 while a cap keeps the target out of reach", |summary| {
        Some(summary.service.as_ref()?.unreachable.into())
    }),
    ("at_max", "1 while the rule asks for more than max", |summary| summary.wanted.and(Some(summary.at_max.into()))),
];

const OF_POOL: &[Metric<PoolStatus, Option<f64>>] = &[
    ("failing", "1 if the last tick could not read or change something", |pool| Some(pool.failing.into())),
    ("paused", "1 while the pool is paused", |pool| Some(pool.paused.into())),
    ("heartbeat_timestamp_seconds", "When the pool was last read and its actions succeeded", |pool| {
        Some(pool.heartbeat?.as_duration().as_secs_f64())
    }),
    ("tick_duration_seconds", "How long the last tick took", |pool| Some(pool.tick_took?.as_secs_f64())),
];

const COUNTERS: &[Metric<PoolStatus, f64>] = &[
    ("ticks", "Ticks", |pool| pool.ticks as f64),
    ("failed_ticks", "Ticks that could not read or change something", |pool| pool.failed_ticks as f64),
    ("released_workers", "Workers that this process released", |pool| pool.released as f64),
    ("idle_worker_hours", "Paid for and not used, under a wait target", |pool| pool.idle_worker_hours),
];

pub(super) fn render(status: &Status) -> String {
    let snapshot = status.lock();
    let pools = || snapshot.pools.iter().map(|(name, pool)| ([("pool", name.clone())], pool));
    let mut registry = Registry::with_prefix("headcount");
    let mut gauge = |name: &str, help: &str, read: &dyn Fn(&PoolStatus) -> Option<f64>| {
        let family = ByPool::<Gauge<f64, AtomicU64>>::default();
        for (labels, value) in pools().filter_map(|(labels, pool)| Some((labels, read(pool)?))) {
            family.get_or_create(&labels).set(value);
        }
        registry.register(name, help, family);
    };
    for (name, help, read) in OF_DECISION {
        gauge(name, help, &|pool| read(pool.summary.as_ref()?));
    }
    for (name, help, read) in OF_POOL {
        gauge(name, help, read);
    }
    for (name, help, read) in COUNTERS {
        let family = ByPool::<Counter<f64, AtomicU64>>::default();
        for (labels, pool) in pools() {
            family.get_or_create(&labels).inc_by(read(pool));
        }
        registry.register(*name, *help, family);
    }
    let reload_failed = ConstGauge::new(i64::from(snapshot.reload_failed));
    registry.register("reload_failed", "1 if the last reload was refused", reload_failed);
    drop(snapshot);

    let mut text = String::new();
    encode(&mut text, &registry).expect("writing to a String cannot fail");
    text
}
