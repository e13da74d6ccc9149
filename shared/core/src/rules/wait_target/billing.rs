//! How the fleet's workers are paid for.

use crate::Billing;
use crate::release::window::Window;
use crate::situation::Situation;
use crate::spec::Release;

/// Whether a launch commits most of an hour. An empty fleet does not say.
pub(super) fn is_hourly(situation: &Situation) -> Option<bool> {
    let workers = &situation.fleet.workers;
    if situation.pool.release == Release::Minute55 {
        return Some(true);
    }
    let hourly = workers.iter().filter(|worker| worker.billing == Billing::Hourly).count();
    (!workers.is_empty()).then_some(2 * hourly > workers.len())
}

/// Under `when-idle` no release waits for the end of a paid hour, so the rule keeps as many workers as are in
/// the midst of one. To let them go would save nothing, and to launch them again would cost another hour.
pub(super) fn paid_for(situation: &Situation) -> u32 {
    let &Situation { pool, fleet, now, .. } = situation;
    if pool.release != Release::WhenIdle {
        return 0;
    }
    let hourly = fleet.workers.iter().filter(|worker| worker.is_live() && worker.billing == Billing::Hourly);
    let window = Window::latest(pool);
    hourly.filter_map(|worker| worker.launched).filter(|&at| window.check(at, now, false).is_err()).count() as u32
}
