//! What a decision asks for.

use std::fmt;

use headcount_protocol::{Drain, Grant, Swap};
use serde::{Deserialize, Serialize};

use crate::{Memory, Reason, WorkerId, Workers};

#[derive(Debug, Clone, PartialEq)]
pub struct Plan {
    /// In the order in which to take them.
    pub actions: Vec<Action>,
    pub reasons: Vec<Reason>,
    pub memory: Memory,
    pub summary: Summary,
}

impl Plan {
    /// The size that the plan sets, if it sets one.
    pub fn resize_to(&self) -> Option<u32> {
        self.actions.iter().find_map(|action| match action {
            Action::Resize { to, .. } => Some(*to),
            _ => None,
        })
    }
}

/// One change. Each names its exact target or an absolute value.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub enum Action {
    Configure {
        control: Control,
    },
    Protect {
        workers: Vec<WorkerId>,
        on: bool,
    },
    /// Sets the desired size. `if_quiet`: only if the queues are still quiet just before the call.
    Resize {
        from: u32,
        to: u32,
        if_quiet: bool,
    },
    /// Ends one worker. `shrink` lowers the desired size with it; otherwise the fleet replaces it if it is short.
    Release {
        worker: WorkerId,
        shrink: bool,
        proof: Proof,
    },
    /// Asks for, renews or cancels a drain. Losing the swap is no failure.
    Drain {
        worker: WorkerId,
        swap: Swap,
    },
    /// Keeps the drain hook waiting for a worker that is still busy.
    ExtendLeave {
        worker: WorkerId,
    },
    /// Lets the drain hook go.
    FinishLeave {
        worker: WorkerId,
        proof: Proof,
    },
    Grant {
        worker: WorkerId,
        grant: Option<Grant>,
    },
}

/// A setting of the fleet as a whole.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Control {
    Owner(Option<String>),
    SuspendRebalancing(bool),
    ProtectNew(bool),
    DrainHook(bool),
}

/// Why ending a worker cuts off no job, and so what must be made sure of just before the call.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Proof {
    /// The queues are quiet: read them again.
    Quiet,
    /// Its agent has confirmed this drain: commit it.
    Drained(Drain),
    /// Its agent has never reported, so has taken no job: commit a drain, provided that it still has not.
    NeverReported,
    /// The user allows jobs to be cut off.
    Interruptible,
}

impl Action {
    /// The one worker that it is about.
    pub fn worker(&self) -> Option<&WorkerId> {
        match self {
            Self::Release { worker, .. }
            | Self::Drain { worker, .. }
            | Self::ExtendLeave { worker }
            | Self::FinishLeave { worker, .. }
            | Self::Grant { worker, .. } => Some(worker),
            Self::Configure { .. } | Self::Protect { .. } | Self::Resize { .. } => None,
        }
    }

    /// Whether it takes capacity away.
    pub fn shrinks(&self) -> bool {
        match self {
            Self::Resize { from, to, .. } => to < from,
            Self::Release { .. } => true,
            _ => false,
        }
    }

    /// Whether it may be taken only while the queues are quiet.
    pub fn needs_quiet(&self) -> bool {
        matches!(self, Self::Resize { if_quiet: true, .. } | Self::Release { proof: Proof::Quiet, .. })
    }

    /// Whether it is routine upkeep, which is left out of the audit queue and the history.
    pub fn is_upkeep(&self) -> bool {
        matches!(
            self,
            Self::Grant { .. }
                | Self::ExtendLeave { .. }
                | Self::Drain { swap: Swap { from: Some(_), to: Some(_) }, .. }
        )
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Configure { control } => f.write_str(match control {
                Control::Owner(Some(_)) => "tag the fleet with its owner",
                Control::Owner(None) => "remove the owner tag",
                Control::SuspendRebalancing(true) => "suspend AZRebalance",
                Control::SuspendRebalancing(false) => "resume AZRebalance",
                Control::ProtectNew(true) => "protect new workers from launch",
                Control::ProtectNew(false) => "stop protecting new workers",
                Control::DrainHook(true) => "add the drain hook",
                Control::DrainHook(false) => "remove the drain hook",
            }),
            Self::Protect { workers, on } => {
                write!(f, "{} {}", if *on { "protect" } else { "unprotect" }, Workers(workers.len() as u32))
            }
            Self::Resize { from, to, .. } => write!(f, "resize from {from} to {to}"),
            Self::Release { worker, shrink: true, .. } => write!(f, "release {worker}"),
            Self::Release { worker, shrink: false, .. } => write!(f, "release {worker}, keeping the desired size"),
            Self::Drain { worker, swap: Swap { to: None, .. } } => write!(f, "cancel the drain of {worker}"),
            Self::Drain { worker, swap: Swap { from: None, .. } } => write!(f, "ask {worker} to drain"),
            Self::Drain { worker, .. } => write!(f, "renew the drain of {worker}"),
            Self::ExtendLeave { worker } => write!(f, "hold the termination of {worker}"),
            Self::FinishLeave { worker, .. } => write!(f, "let {worker} terminate"),
            Self::Grant { worker, .. } => write!(f, "share out the slots of {worker}"),
        }
    }
}

/// The decision in numbers, for metrics and `status`. `None` is unknown.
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
    /// How the wait target is being met.
    pub service: Option<crate::rules::wait_target::Service>,
}
