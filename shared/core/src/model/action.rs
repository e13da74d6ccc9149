//! What a decision orders.

use std::fmt;

use headcount_protocol::{Drain, Grant, Swap};
use serde::{Deserialize, Serialize};

use super::observation::{Control, WorkerId};
use super::units::Workers;

/// A fleet's position among its pool's fleets.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FleetId(pub usize);

impl FleetId {
    pub const FIRST: Self = Self(0);
}

/// An action, and the fleet that it is for.
#[derive(Debug, Clone, PartialEq)]
pub struct Order {
    pub fleet: FleetId,
    pub action: Action,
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
    /// It will finish its jobs after the stop signal.
    Graceful,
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
