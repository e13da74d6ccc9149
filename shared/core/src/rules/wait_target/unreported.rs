//! Stands in for agents: works out starts and the job time from a queue's counts and its late per-minute rates.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::job_time::{ENOUGH_JOBS, JobTime};
use super::slots::Slots;
use super::terms::Terms;
use crate::fading::{Fading, kept};
use crate::situation::Situation;

/// Rates that come later than this are not used.
const MINUTES_KEPT: usize = 8;
/// The bounds on the job time forget over this many seconds of work.
const MEMORY: f64 = 1800.0;
/// When this many jobs end in a tick, arrivals are taken to hide half of them.
const HIDING: f64 = 3.0;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Unreported {
    busy: Fading,
    /// The last change in waiting plus running jobs.
    change: Fading,
    /// The busy time in each minute that has no rates yet, ending with `minute`.
    minutes: Vec<Fading>,
    minute: i64,
    /// Over the same recent time: busy time, the falls in the count, its jitter, and the minutes that had rates.
    busy_time: Fading,
    falls: Fading,
    jitter: Fading,
    rated: Fading,
    worked: Fading,
}

impl Unreported {
    /// The jobs that started since the last tick, in which the number waiting rose by `rise`.
    pub fn starts(
        &mut self,
        situation: &Situation,
        terms: &Terms,
        slots: &Slots,
        rise: f64,
        job_time: &mut JobTime,
    ) -> f64 {
        let before = std::mem::replace(&mut self.busy, Fading::new(slots.busy())).get();
        if terms.elapsed == 0.0 {
            return 0.0;
        }
        let busy_time = (before + slots.busy()) / 2.0 * terms.elapsed;
        let change = rise + slots.busy() - before;
        let fall = (-change).max(0.0);
        let expected = busy_time / self.bound(job_time.pace(terms).young);

        // Where jobs come and go at random, the count's change varies by as much as the number that end.
        let jitter = ((change - self.change.get()).powi(2) / 4.0).min(4.0 * (expected + fall));
        self.change = Fading::new(change);
        if busy_time + fall > 0.0 {
            let kept = kept(terms.elapsed, MEMORY);
            self.busy_time.add(kept, busy_time);
            self.falls.add(kept, fall);
            self.jitter.add(kept, jitter);
            self.worked.add(kept, terms.elapsed);
            self.rated.add(kept, 0.0);
        }
        self.match_rates(situation, terms, busy_time, job_time);

        // An arrival hides an ending in the same tick. That is rare while few end, and the rule once many do.
        let ended = fall.max(expected.powi(3) / (expected.powi(2) + HIDING.powi(2)));
        (ended + slots.busy() - before).max(0.0)
    }

    /// Teaches `job_time` from each minute whose deletions have come in, and the busy time of that same minute.
    fn match_rates(&mut self, situation: &Situation, terms: &Terms, busy_time: f64, job_time: &mut JobTime) {
        let minute_of = |at: Timestamp| at.as_second().div_euclid(60);
        let minute = minute_of(situation.now);
        let passed = minute.saturating_sub(std::mem::replace(&mut self.minute, minute));
        let begun = usize::try_from(passed).unwrap_or(usize::MAX).min(MINUTES_KEPT);
        self.minutes.resize((self.minutes.len() + begun).max(1), Fading::default());
        self.minutes.drain(..self.minutes.len().saturating_sub(MINUTES_KEPT));
        if let Some(current) = self.minutes.last_mut() {
            current.add(1.0, busy_time);
        }

        let queues = || situation.observation.queues.iter().flatten();
        let Some(known_to) = queues().filter_map(|it| it.rates.last()).map(|it| minute_of(it.start)).min() else {
            return;
        };
        while self.minutes.len() > 1 && minute + 1 - self.minutes.len() as i64 <= known_to {
            let oldest = minute + 1 - self.minutes.len() as i64;
            let busy_time = self.minutes.remove(0).get();
            let rates = queues().filter_map(|queue| queue.rates.iter().rfind(|it| minute_of(it.start) == oldest));
            // Hidden work shows deletions with no busy time.
            if let Some(deleted) = rates.map(|it| it.deleted).reduce(|a, b| a + b).filter(|_| busy_time > 0.0) {
                job_time.learn(busy_time, deleted, busy_time / 60.0, 60.0, terms);
                self.rated.add(1.0, 1.0);
            }
        }
    }

    /// At least as many jobs ended as the count fell by. With no rates to go by, not many more did than it jittered by.
    pub fn bound(&self, job_time: f64) -> f64 {
        let (busy_time, falls) = (self.busy_time.get(), self.falls.get());
        let longest = (busy_time + ENOUGH_JOBS * job_time) / (falls + ENOUGH_JOBS);
        let shortest =
            if self.rated.get() < 0.5 { busy_time / (2.0 * self.jitter.get().max(falls) + ENOUGH_JOBS) } else { 0.0 };
        job_time.min(longest).max(shortest)
    }

    pub fn has_seen_work(&self) -> bool {
        self.falls.get() >= ENOUGH_JOBS || self.worked.get() >= 60.0
    }
}
