//! The decision in plain numbers, as logs, metrics and `status` show it. No stage reads it.

use serde::{Deserialize, Serialize};

/// `None` is unknown.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    pub waiting: Option<u64>,
    pub running: Option<u64>,
    pub delayed: Option<u64>,
    /// Of the waiting jobs, those that a profile or a paused queue holds back.
    pub held: u64,
    /// How long jobs that may run have waited.
    pub age_s: Option<f64>,
    /// What the rule asked for, before any limit.
    pub asked: Option<u32>,
    /// What the pool wants, within its limits.
    pub wanted: Option<u32>,
    /// Workers wanted beyond that, in place of those that are out of action.
    pub stand_ins: u32,
    /// The limits in force.
    pub min: u32,
    pub max: u32,
    /// The fleet's desired size as observed.
    pub desired: Option<u32>,
    /// Booting and in service.
    pub workers: Option<u32>,
    pub booting: u32,
    /// From agents' reports, or estimated from the running jobs.
    pub idle: Option<u32>,
    pub draining: u32,
    /// Workers that never came up, or that cannot work by their fleet's or their agent's word.
    pub not_working: u32,
    /// Workers beyond those wanted, which this plan does not release.
    pub surplus: u32,
    /// The surplus, once it has outlived two chances of release.
    pub stuck_surplus: u32,
    /// The rule asks for more than the max allows.
    pub at_max: bool,
    /// A handshake is under way, so the next tick should come within seconds.
    pub handshaking: bool,
    pub service: Option<ServiceLevel>,
}

/// How the wait target is being met.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServiceLevel {
    /// Of the jobs that started lately.
    pub p95_wait_s: Option<f64>,
    /// Their share that started within the target, from 0 to 1.
    pub on_target: Option<f64>,
    /// No agent has timed the waits, so both figures are worked out from counts.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub waits_are_estimated: bool,
    /// Nothing counts the jobs that end, so the job time is too.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub job_time_is_estimated: bool,
    /// Paid for and not used, since the last tick.
    pub idle_worker_hours: f64,
    /// The mean job time, as learned.
    pub job_time_s: Option<f64>,
    /// The spending cap or the max keeps the target out of reach.
    pub unreachable: bool,
}
