//! Why the wait-target rule asks for what it does.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::time::Friendly;
use crate::model::units::{Jobs, Workers};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum WaitTargetReason {
    /// The waiting jobs set the size.
    Deadlines {
        waiting: Jobs,
        target_s: f64,
        job_time_s: f64,
        boot_s: f64,
        workers: Workers,
    },
    /// The jobs to come do.
    Reserve {
        jobs_per_minute: f64,
        target_s: f64,
        job_time_s: f64,
        workers: Workers,
    },
    /// Nothing waits, and no worker is worth holding for jobs to come.
    NoReserve {
        running: Jobs,
    },
    /// Workers that are billed by the hour, and have much of it left.
    PaidFor {
        workers: Workers,
    },
    /// The job time is neither given nor measured yet.
    Measuring {
        workers: Workers,
    },
    /// More workers bring no more work done.
    Held {
        workers: Workers,
    },
    SparesCapped {
        wanted: Workers,
        allowed: Workers,
        spare_cap: f64,
        unreachable: bool,
    },
    MaxTooLow {
        need: Workers,
        max: Workers,
    },
}

impl fmt::Display for WaitTargetReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = |seconds: f64| Friendly(Duration::from_millis((seconds * 1000.0).round() as u64));
        match *self {
            Self::Deadlines { waiting, target_s, job_time_s, boot_s, workers } => write!(
                f,
                "{waiting} waiting, at about {} a job and {} a boot, asks for {workers} for now to start within {}",
                time(job_time_s),
                time(boot_s),
                time(target_s)
            ),
            Self::Reserve { jobs_per_minute, target_s, job_time_s, workers } => write!(
                f,
                "a forecast of {jobs_per_minute} jobs a minute, at about {} a job, is worth up to {workers} to start them \
                 within {}",
                time(job_time_s),
                time(target_s)
            ),
            Self::NoReserve { running } => {
                write!(f, "nothing is waiting, with {running} running, and no spare worker is worth its cost")
            }
            Self::PaidFor { workers } => write!(f, "the hour is already paid for {workers}"),
            Self::Measuring { workers } => {
                write!(f, "growth stops at {workers} until the job time is measured; job_time gives a guess")
            }
            Self::Held { workers } => write!(f, "growth stops at {workers} until more work gets done"),
            Self::SparesCapped { wanted, allowed: Workers(allowed), spare_cap, unreachable } => {
                write!(f, "spare_cap {spare_cap} allows {allowed} of the {wanted} wanted for jobs to come")?;
                if unreachable {
                    write!(f, ", so the target is out of reach; raise spare_cap or min, or wait longer than a boot")?;
                }
                Ok(())
            }
            Self::MaxTooLow { need, max: Workers(max) } => {
                write!(f, "the target is out of reach, as it needs {need} and the max is {max}")
            }
        }
    }
}
