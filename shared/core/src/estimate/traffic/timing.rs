//! The times, in seconds, against which traffic is measured.

use std::time::Duration;

use crate::model::spec::WaitTarget;
use crate::observe::Facts;

/// The job time to assume when none is given or measured.
const UNKNOWN_JOB_TIME: f64 = 60.0;
/// A job is old after this many seconds, plus this part of the target.
const OLD_AGE: f64 = 120.0;
const OLD_SHARE: f64 = 0.33;

#[derive(Debug, Default)]
pub(crate) struct Timing {
    pub target: f64,
    /// Even a late job starts within this: twice the target and the boot time.
    pub limit: f64,
    /// The boot time, and the time that a job takes to show in the counts.
    pub boot: f64,
    /// Since the last estimate. It is zero the first time.
    pub elapsed: f64,
    /// Until the next.
    pub tick: f64,
    pub job_time_guess: f64,
}

impl Timing {
    /// `lag` is how long a job waits before the queue's count shows it.
    pub(super) fn new(rule: &WaitTarget, facts: &Facts, boot_time: Duration, elapsed: f64, lag: f64) -> Self {
        let target = rule.wait.0.as_secs_f64();
        let boot = boot_time.as_secs_f64();
        let interval = facts.pool.interval.as_secs_f64();
        // A schedule that cannot keep the interval runs once a minute.
        let tick = if elapsed > 1.5 * interval { interval.max(elapsed.min(60.0)) } else { interval };
        // Late counts bring launches forward as far as they can go. They are too uncertain a cause to pay for spares.
        let lag = lag.min(target - boot - tick).max(0.0);
        let job_time_guess = rule.job_time.map_or(UNKNOWN_JOB_TIME, |span| span.0.as_secs_f64());
        Self { target, limit: 2.0 * (target + boot), boot: boot + lag, elapsed, tick, job_time_guess }
    }

    /// Whether a worker that is launched for a job is up in time for it.
    pub fn boots_in_time(&self) -> bool {
        self.target + 1e-6 >= self.boot + self.tick
    }

    /// A job that has run this long is old: unlikely to end as soon as a new one would.
    pub(super) fn old_age(&self) -> f64 {
        OLD_AGE + OLD_SHARE * self.target
    }
}
