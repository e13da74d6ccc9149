//! The fewest and the most workers that a pool may have now, and what set each.

use std::time::Duration;

use jiff::Timestamp;

use crate::load::Load;
use crate::spec::{Pool, period_at};
use crate::time::after;
use crate::{FleetReading, Limit, Observation, Reason};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Limits {
    pub min: u32,
    pub max: u32,
    min_by: Limit,
    pub max_by: Limit,
}

impl Limits {
    /// Each later source overrides the earlier ones, and the fleet's own limits override all.
    pub fn new(
        pool: &Pool,
        seen: &Observation,
        fleet: &FleetReading,
        load: &Load,
        boot_time: Duration,
        now: Timestamp,
    ) -> Self {
        let mut limits = Self { min: pool.min.0, max: pool.max.0, min_by: Limit::Pool, max_by: Limit::Pool };
        if let Some(schedule) = &pool.schedule {
            let bounds = |at| match period_at(&schedule.periods, &schedule.time_zone, at) {
                Some(index) => schedule.periods[index].bounds(pool.min.0, pool.max.0),
                None => (pool.min.0, pool.max.0),
            };
            let (min, max) = bounds(now);
            if min != pool.min.0 {
                (limits.min, limits.min_by) = (min, Limit::Schedule);
            }
            if max != pool.max.0 {
                (limits.max, limits.max_by) = (max, Limit::Schedule);
            }
            // The next tick would be too late to have them ready. Every minute of the lead is looked at, so that the
            // workers for a short period are not let go before it begins.
            let lead = boot_time + pool.interval;
            let ahead = (0..lead.as_secs()).step_by(60).map(|back| after(now, lead - Duration::from_secs(back)));
            limits.at_least(ahead.map(|at| bounds(at).0).max().unwrap_or(0), Limit::Schedule);
        }
        if let Some(floor) = pool.unreadable_floor.map(|floor| floor.0).filter(|_| !load.complete) {
            limits.at_least(floor.min(limits.max), Limit::UnreadableFloor);
        }
        if let Some(usable) = load.usable.filter(|_| !pool.has_agents()) {
            limits.at_most(usable, Limit::Profile);
        }
        if let Some(size) = seen.pause.filter(|pause| pause.holds_at(now)).and_then(|pause| pause.size) {
            limits = Self { min: size, max: size, min_by: Limit::Pause, max_by: Limit::Pause };
        }
        if let Some(share) = seen.share {
            limits.at_most(share.entitled, Limit::Budget);
        }
        limits.at_most(fleet.max.unwrap_or(u32::MAX), Limit::Fleet);
        limits.at_least(fleet.min, Limit::Fleet);
        limits
    }

    fn at_least(&mut self, floor: u32, by: Limit) {
        if floor > self.min {
            (self.min, self.min_by) = (floor, by);
        }
        if floor > self.max {
            (self.max, self.max_by) = (floor, by);
        }
    }

    fn at_most(&mut self, ceiling: u32, by: Limit) {
        if ceiling < self.max {
            (self.max, self.max_by) = (ceiling, by);
        }
        if ceiling < self.min {
            (self.min, self.min_by) = (ceiling, by);
        }
    }

    pub fn clamp(&self, asked: u32) -> u32 {
        asked.clamp(self.min, self.max)
    }

    /// Which limit bound, if one did.
    pub fn explain(&self, asked: u32) -> Option<Reason> {
        match self.clamp(asked) {
            to if to > asked => Some(Reason::Raised { asked, to, by: self.min_by }),
            to if to < asked => Some(Reason::Capped { asked, to, by: self.max_by }),
            _ => None,
        }
    }

    /// Whether the max is a promise to somebody else, which running jobs do not override.
    pub fn is_binding_on_jobs(&self) -> bool {
        matches!(self.max_by, Limit::Profile | Limit::Budget | Limit::Pause)
    }
}
