//! Why the rule asks for what it does.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::job_time::Pace;
use super::terms::Terms;
use crate::situation::Situation;
use crate::time::Friendly;
use crate::{Jobs, Workers};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Finding {
    /// The waiting jobs set the size.
    Deadlines {
        waiting: u64,
        target_s: f64,
        job_time_s: f64,
        boot_s: f64,
        workers: u32,
    },
    /// The jobs to come do.
    Reserve {
        jobs_per_minute: f64,
        target_s: f64,
        job_time_s: f64,
        workers: u32,
    },
    /// Nothing waits, and no worker is worth holding for jobs to come.
    NoReserve {
        running: u64,
    },
    /// Workers that are billed by the hour, and have much of it left.
    PaidFor {
        workers: u32,
    },
    /// The job time is neither given nor measured yet.
    Measuring {
        workers: u32,
    },
    /// More workers bring no more work done.
    Held {
        workers: u32,
    },
    SparesCapped {
        wanted: u32,
        allowed: u32,
        spare_cap: f64,
        unreachable: bool,
    },
    MaxTooLow {
        need: u32,
        max: u32,
    },
}

impl Finding {
    pub(super) fn need(
        situation: &Situation,
        terms: &Terms,
        pace: &Pace,
        rate: f64,
        backlog: u32,
        reserve: u32,
    ) -> Self {
        let hundredths = |number: f64| (number * 100.0).round() / 100.0;
        let (target_s, job_time_s) = (terms.target, hundredths(pace.mean));
        match (backlog, reserve) {
            (0, 0) if situation.load.waiting == 0 => Self::NoReserve { running: situation.running() },
            _ if reserve > backlog => {
                Self::Reserve { jobs_per_minute: hundredths(rate * 60.0), target_s, job_time_s, workers: reserve }
            }
            _ => {
                let (waiting, boot_s) = (situation.load.waiting, terms.boot.round());
                Self::Deadlines { waiting, target_s, job_time_s, boot_s, workers: backlog }
            }
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = |seconds: f64| Friendly(Duration::from_millis((seconds * 1000.0).round() as u64));
        match *self {
            Self::Deadlines { waiting, target_s, job_time_s, boot_s, workers } => write!(
                f,
                "{} waiting, at about {} a job and {} a boot, asks for {} for now to start within {}",
                Jobs(waiting),
                time(job_time_s),
                time(boot_s),
                Workers(workers),
                time(target_s)
            ),
            Self::Reserve { jobs_per_minute, target_s, job_time_s, workers } => write!(
                f,
                "a forecast of {jobs_per_minute} jobs a minute, at about {} a job, is worth up to {} to start them \
                 within {}",
                time(job_time_s),
                Workers(workers),
                time(target_s)
            ),
            Self::NoReserve { running } => {
                write!(f, "nothing is waiting, with {} running, and no spare worker is worth its cost", Jobs(running))
            }
            Self::PaidFor { workers } => write!(f, "the hour is already paid for {}", Workers(workers)),
            Self::Measuring { workers } => {
                write!(f, "growth stops at {} until the job time is measured; job_time gives a guess", Workers(workers))
            }
            Self::Held { workers } => write!(f, "growth stops at {} until more work gets done", Workers(workers)),
            Self::SparesCapped { wanted, allowed, spare_cap, unreachable } => {
                write!(f, "spare_cap {spare_cap} allows {allowed} of the {} wanted for jobs to come", Workers(wanted))?;
                if unreachable {
                    write!(f, ", so the target is out of reach; raise spare_cap or min, or wait longer than a boot")?;
                }
                Ok(())
            }
            Self::MaxTooLow { need, max } => {
                write!(f, "the target is out of reach, as it needs {} and the max is {max}", Workers(need))
            }
        }
    }
}
