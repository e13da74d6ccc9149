//! The one place where slots become workers, and workers slots.

use super::member::{Member, Status};
use crate::model::{Slots, Workers};

/// A ready worker counts for the slots that its agent reports, and any other for the pool's.
///
/// The smallest ready workers count first. So whichever of them are kept, they have the slots that were asked for.
#[derive(Debug)]
pub(crate) struct SlotScale {
    /// Of a worker that has yet to say.
    pub each: Slots,
    /// The slots of the smallest 1, 2, 3… ready workers. Empty when all have `each`.
    totals: Vec<Slots>,
}

impl SlotScale {
    /// `cap` is the most that the profiles let one worker use.
    pub(super) fn new(stated: Slots, cap: Slots, members: &[Member]) -> Self {
        let each = stated.min(cap);
        let ready = members.iter().filter(|member| member.status == Status::Ready);
        let own = ready.map(|member| member.reported_slots().unwrap_or(stated).min(cap));
        if own.clone().all(|slots| slots == each) {
            return Self { each, totals: Vec::new() };
        }
        let mut totals: Vec<Slots> = own.collect();
        totals.sort();
        for index in 1..totals.len() {
            totals[index] = totals[index - 1] + totals[index];
        }
        Self { each, totals }
    }

    #[inline]
    pub fn of(&self, workers: Workers) -> Slots {
        let known = workers.min(Workers(self.totals.len() as u32));
        let known_slots = self.totals[..known.0 as usize].last().copied().unwrap_or_default();
        known_slots + self.each * (workers - known)
    }

    /// The fewest workers that have this many slots.
    #[inline]
    pub fn workers_for(&self, slots: Slots) -> Workers {
        let too_few = self.totals.partition_point(|&total| total < slots);
        if slots.any() && too_few < self.totals.len() {
            return Workers(too_few as u32 + 1);
        }
        let known = Workers(too_few as u32);
        known + (slots - self.of(known)).in_workers_of(self.each)
    }
}
