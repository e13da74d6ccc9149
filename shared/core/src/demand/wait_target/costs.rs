//! How the fleet's workers are paid for.

use crate::estimate::Timing;
use crate::model::paid_hour::{Position, Window};
use crate::model::spec::Release;
use crate::model::{Billing, Workers};
use crate::observe::Facts;

/// Paid for between a release and the end of billing.
const SHUTDOWN: f64 = 10.0;
/// Of a paid hour, a worker that was launched for a peak stands idle for about this long.
const IDLE_PART_OF_HOUR: f64 = 2000.0;

/// In seconds of idle time.
pub(super) struct Costs {
    pub is_hourly: bool,
    /// The time that a worker is paid for before its first job and after its last.
    pub overhead: f64,
    /// What one more launch adds to the bill.
    pub launch: f64,
}

impl Costs {
    pub fn new(timing: &Timing, is_hourly: bool) -> Self {
        let overhead = timing.boot + SHUTDOWN;
        Self { is_hourly, overhead, launch: if is_hourly { IDLE_PART_OF_HOUR.max(overhead) } else { overhead } }
    }
}

/// Whether a launch commits most of an hour. An empty fleet does not say.
pub(super) fn is_hourly(facts: &Facts) -> Option<bool> {
    let workers = &facts.fleet.workers;
    if facts.pool.release == Release::Minute55 {
        return Some(true);
    }
    let hourly = workers.iter().filter(|worker| worker.billing == Billing::Hourly).count();
    (!workers.is_empty()).then_some(2 * hourly > workers.len())
}

/// Under `when-idle` no release waits for the end of a paid hour, so the rule keeps as many workers as are in
/// the midst of one. To let them go would save nothing, and to launch them again would cost another hour.
pub(super) fn paid_for(facts: &Facts) -> Workers {
    if facts.pool.release != Release::WhenIdle {
        return Workers::ZERO;
    }
    let window = Window::latest(facts.pool.interval);
    let hourly = facts.fleet.live_workers().filter(|worker| worker.billing == Billing::Hourly);
    let launches = hourly.filter_map(|worker| worker.launched);
    Workers::count(
        launches.filter(|&launched| matches!(window.position(launched, facts.now), Position::Outside { .. })),
    )
}
