//! The wait-target rule.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Demand;
use crate::config::WaitTarget;
use crate::load::workers_for;
use crate::situation::Situation;
use crate::{Reason, progress};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Learned {}

/// How the target is being met.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Service {
    /// Of the jobs that started lately.
    pub p95_wait_s: Option<f64>,
    /// Their share that started within the target, from 0 to 1.
    pub on_target: Option<f64>,
    /// Paid for and not used, since the last tick.
    pub idle_worker_hours: f64,
    /// The mean job time, as learned.
    pub job_time_s: Option<f64>,
    /// The spending cap or the max keeps the target out of reach.
    pub unreachable: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Finding {
    SlotForEachJob { jobs: u64 },
}

pub(super) fn demand(
    _rule: &WaitTarget,
    situation: &Situation,
    _stalled: Option<&progress::Finding>,
    _learned: &mut Learned,
    reasons: &mut Vec<Reason>,
) -> Demand {
    let jobs = situation.load.waiting + situation.running();
    reasons.push(Reason::WaitTarget { finding: Finding::SlotForEachJob { jobs } });
    Demand::exactly(workers_for(jobs, situation.load.slots))
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::SlotForEachJob { jobs } = self;
        write!(f, "{jobs} jobs need a slot each")
    }
}
