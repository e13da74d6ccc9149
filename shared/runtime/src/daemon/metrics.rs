//! The Prometheus metrics. A figure that is not known has no sample, rather than a zero or an old value.

use std::sync::atomic::AtomicU64;

use headcount_core::Summary;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use super::board::{Board, Notice};

/// A metric's name, its help, and how to read it.
type Metric<From, Value> = (&'static str, &'static str, fn(&From) -> Value);
type ByPool<M> = Family<[(&'static str, String); 1], M>;

const OF_DECISION: &[Metric<Summary, Option<f64>>] = &[
    ("jobs_waiting", "Jobs waiting", |seen| Some(seen.waiting? as f64)),
    ("jobs_running", "Jobs running", |seen| Some(seen.running? as f64)),
    ("jobs_delayed", "Jobs delayed", |seen| Some(seen.delayed? as f64)),
    ("jobs_held", "Waiting jobs that a profile or a paused queue holds back", |seen| {
        seen.waiting.and(Some(seen.held as f64))
    }),
    ("job_age_seconds", "How long jobs that may run have waited", |seen| seen.age_s),
    ("workers", "Workers booting or in service", |seen| Some(seen.workers?.into())),
    ("workers_wanted", "Workers that the pool wants, within its limits", |seen| Some(seen.wanted?.into())),
    ("workers_desired", "The fleet's desired size, as observed", |seen| Some(seen.desired?.into())),
    ("workers_booting", "Workers booting", |seen| seen.workers.and(Some(seen.booting.into()))),
    ("workers_idle", "Workers with no job", |seen| Some(seen.idle?.into())),
    ("workers_draining", "Workers that take no more jobs", |seen| seen.workers.and(Some(seen.draining.into()))),
    ("workers_not_working", "Workers that never came up, or cannot work", |seen| {
        seen.workers.and(Some(seen.not_working.into()))
    }),
    ("workers_surplus", "Workers beyond those wanted", |seen| seen.workers.and(Some(seen.surplus.into()))),
    ("workers_stuck", "Surplus that has outlived two chances of release", |seen| {
        seen.workers.and(Some(seen.stuck_surplus.into()))
    }),
    ("wait_p95_seconds", "The wait within which 95% of recent jobs started", |seen| seen.service.as_ref()?.p95_wait_s),
    ("jobs_on_target_ratio", "The share of recent jobs that met the target", |seen| seen.service.as_ref()?.on_target),
    ("target_unreachable", "1 while a cap keeps the target out of reach", |seen| {
        Some(seen.service.as_ref()?.unreachable.into())
    }),
    ("at_max", "1 while the rule asks for more than max", |seen| seen.wanted.and(Some(seen.at_max.into()))),
];

const OF_POOL: &[Metric<Notice, Option<f64>>] = &[
    ("failing", "1 if the last tick could not read or change something", |pool| Some(pool.failing.into())),
    ("paused", "1 while the pool is paused", |pool| Some(pool.paused.into())),
    ("heartbeat_timestamp_seconds", "When the pool was last read and its actions succeeded", |pool| {
        Some(pool.heartbeat?.as_duration().as_secs_f64())
    }),
    ("tick_duration_seconds", "How long the last tick took", |pool| Some(pool.tick_took?.as_secs_f64())),
];

const COUNTERS: &[Metric<Notice, f64>] = &[
    ("ticks", "Ticks", |pool| pool.ticks as f64),
    ("failed_ticks", "Ticks that could not read or change something", |pool| pool.failed_ticks as f64),
    ("released_workers", "Workers that this process released", |pool| pool.released as f64),
    ("idle_worker_hours", "Paid for and not used, under a wait target", |pool| pool.idle_worker_hours),
];

pub(super) fn render(board: &Board) -> String {
    let notices = board.read();
    let pools = || notices.pools.iter().map(|(name, notice)| ([("pool", name.clone())], notice));
    let mut registry = Registry::with_prefix("headcount");
    let mut gauge = |name: &str, help: &str, read: &dyn Fn(&Notice) -> Option<f64>| {
        let family = ByPool::<Gauge<f64, AtomicU64>>::default();
        for (labels, value) in pools().filter_map(|(labels, notice)| Some((labels, read(notice)?))) {
            family.get_or_create(&labels).set(value);
        }
        registry.register(name, help, family);
    };
    for (name, help, read) in OF_DECISION {
        gauge(name, help, &|notice| read(notice.summary.as_ref()?));
    }
    for (name, help, read) in OF_POOL {
        gauge(name, help, read);
    }
    for (name, help, read) in COUNTERS {
        let family = ByPool::<Counter<f64, AtomicU64>>::default();
        for (labels, notice) in pools() {
            family.get_or_create(&labels).inc_by(read(notice));
        }
        registry.register(*name, *help, family);
    }
    let reload_failed = ConstGauge::new(i64::from(notices.reload_failed));
    registry.register("reload_failed", "1 if the last reload was refused", reload_failed);
    drop(notices);

    let mut text = String::new();
    encode(&mut text, &registry).expect("writing to a String cannot fail");
    text
}
