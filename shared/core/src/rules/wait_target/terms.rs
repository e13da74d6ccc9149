//! What the rule is given rather than learns.

use headcount_protocol::WAIT_EDGES;

use crate::situation::Situation;
use crate::spec::WaitTarget;

/// The job time to assume when none is given or measured.
const UNKNOWN_JOB_TIME: f64 = 60.0;
/// Paid for between a release and the end of billing.
const SHUTDOWN: f64 = 10.0;
/// Of a paid hour, a worker that was launched for a peak stands idle for about this long.
const IDLE_PART_OF_HOUR: f64 = 2000.0;
/// A job is old after this many seconds, plus this part of the target.
const OLD_AGE: f64 = 120.0;
const OLD_SHARE: f64 = 0.33;

pub(super) struct Terms {
    /// The wait, rounded down to one that agents' reports can tell exactly.
    pub target: f64,
    /// Even a late job starts within this: twice the target and the boot time.
    pub limit: f64,
    /// The boot time, and the time that a job takes to show in the counts.
    pub boot: f64,
    /// Since the rule last ran. It is zero the first time.
    pub elapsed: f64,
    /// Until it runs again.
    pub tick: f64,
    /// Of the job time.
    pub guess: f64,
    pub idle_time: f64,
    pub hourly: bool,
}

impl Terms {
    pub fn new(rule: &WaitTarget, situation: &Situation, elapsed: f64, lag: f64, hourly: bool) -> Self {
        let pool = situation.pool;
        let wait = rule.wait.0.as_secs_f64();
        let mut edges = WAIT_EDGES.into_iter().map(f64::from);
        let is_reported = situation.has_counting_agents();
        let target = if is_reported { edges.rfind(|&edge| edge <= wait).unwrap_or(wait) } else { wait };
        let (boot, interval) = (situation.boot_time.as_secs_f64(), pool.interval.as_secs_f64());
        // A schedule that cannot keep the interval runs once a minute.
        let tick = if elapsed > 1.5 * interval { interval.max(elapsed.min(60.0)) } else { interval };
        // Late counts bring launches forward as far as they can go. They are too uncertain a cause to pay for spares.
        let lag = lag.min(target - boot - tick).max(0.0);
        Self {
            target,
            limit: 2.0 * (target + boot),
            boot: boot + lag,
            elapsed,
            tick,
            guess: rule.job_time.map_or(UNKNOWN_JOB_TIME, |span| span.0.as_secs_f64()),
            idle_time: pool.idle_time.as_secs_f64(),
            hourly,
        }
    }

    /// Whether a worker that is launched for a job is up in time for it.
    pub fn boots_in_time(&self) -> bool {
        self.target + 1e-6 >= self.boot + self.tick
    }

    /// The time that a worker is paid for before its first job and after its last.
    pub fn overhead(&self) -> f64 {
        self.boot + SHUTDOWN
    }

    /// The idle time that one more launch adds to the bill.
    pub fn launch_cost(&self) -> f64 {
        if self.hourly { IDLE_PART_OF_HOUR.max(self.overhead()) } else { self.overhead() }
    }

    /// A job that has run this long is old: unlikely to end as soon as a new one would.
    pub fn old_age(&self) -> f64 {
        OLD_AGE + OLD_SHARE * self.target
    }
}
