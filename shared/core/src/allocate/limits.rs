//! The fewest and the most workers that a pool may have now, and what set each.

use std::time::Duration;

use super::budget::Share;
use crate::model::spec::{SizeSchedule, period_at};
use crate::model::time::after;
use crate::model::{Limit, Reason, Workers};
use crate::observe::Facts;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Limits {
    pub min: Workers,
    pub max: Workers,
    min_by: Limit,
    pub(super) max_by: Limit,
    /// What the budget lets it grow to now.
    pub(super) available: Option<Workers>,
}

impl Limits {
    /// Each later source overrides the earlier ones, and the fleet's own limits override all.
    pub fn new(facts: &Facts, boot_time: Duration, share: Option<Share>) -> Self {
        let Facts { pool, fleet, load, now, .. } = facts;
        let available = share.map(|share| share.available);
        let mut limits = Self { min: pool.min, max: pool.max, min_by: Limit::Pool, max_by: Limit::Pool, available };
        if let Some(schedule) = &pool.schedule {
            limits.follow(schedule, facts, boot_time);
        }
        if let Some(floor) = pool.unreadable_floor.filter(|_| !load.is_complete) {
            limits.at_least(floor.min(limits.max), Limit::UnreadableFloor);
        }
        if let Some(usable) = load.usable.filter(|_| !pool.grants_slots()) {
            limits.at_most(usable, Limit::Profile);
        }
        let pause = facts.observation.pause.filter(|pause| pause.holds_at(*now));
        if let Some(size) = pause.and_then(|pause| pause.size).map(Workers) {
            limits = Self { min: size, max: size, min_by: Limit::Pause, max_by: Limit::Pause, available };
        }
        if let Some(share) = share {
            limits.at_most(share.entitled, Limit::Budget);
        }
        limits.at_most(fleet.max.map_or(Workers::MAX, Workers), Limit::Fleet);
        limits.at_least(Workers(fleet.min), Limit::Fleet);
        limits
    }

    fn follow(&mut self, schedule: &SizeSchedule, &Facts { pool, now, .. }: &Facts, boot_time: Duration) {
        let bounds_at = |time| match period_at(&schedule.periods, &schedule.time_zone, time) {
            Some(index) => {
                let (min, max) = schedule.periods[index].bounds(pool.min.0, pool.max.0);
                (Workers(min), Workers(max))
            }
            None => (pool.min, pool.max),
        };
        let (min, max) = bounds_at(now);
        if min != pool.min {
            self.set_min(min, Limit::Schedule);
        }
        if max != pool.max {
            self.set_max(max, Limit::Schedule);
        }
        // The next tick would be too late to have a coming period's workers ready. Every minute of the lead is looked
        // at, so that those for a short period are not let go before it begins.
        let lead = boot_time + pool.interval;
        for back_s in (0..lead.as_secs()).step_by(60) {
            let (coming_min, _) = bounds_at(after(now, lead - Duration::from_secs(back_s)));
            self.at_least(coming_min, Limit::Schedule);
        }
    }

    fn at_least(&mut self, floor: Workers, by: Limit) {
        if floor > self.min {
            self.set_min(floor, by);
        }
        if floor > self.max {
            self.set_max(floor, by);
        }
    }

    fn at_most(&mut self, ceiling: Workers, by: Limit) {
        if ceiling < self.max {
            self.set_max(ceiling, by);
        }
        if ceiling < self.min {
            self.set_min(ceiling, by);
        }
    }

    fn set_min(&mut self, min: Workers, by: Limit) {
        self.min = min;
        self.min_by = by;
    }

    fn set_max(&mut self, max: Workers, by: Limit) {
        self.max = max;
        self.max_by = by;
    }

    pub(super) fn clamp(&self, asked: Workers) -> Workers {
        asked.clamp(self.min, self.max)
    }

    /// Which limit bound, if one did.
    pub(super) fn explain(&self, asked: Workers) -> Option<Reason> {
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
