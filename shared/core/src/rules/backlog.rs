//! The ages of the waiting jobs, rebuilt from counts: jobs join at the back and leave from the front.

use serde::{Deserialize, Serialize};

use crate::fading::Fading;

const MOST_COHORTS: usize = 24;

/// Jobs that arrived together, oldest first: the most that they have waited, and how many they are.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Backlog(Vec<(Fading, Fading)>);

impl Backlog {
    /// The age and size of each cohort, oldest first.
    pub fn cohorts(&self) -> impl Iterator<Item = (f64, f64)> {
        self.0.iter().map(|(age, jobs)| (age.get(), jobs.get()))
    }

    pub fn jobs(&self) -> f64 {
        self.cohorts().map(|(_, jobs)| jobs).sum()
    }

    /// Lets time pass, and adds jobs that are at most `age` old.
    pub fn join(&mut self, elapsed: f64, jobs: f64, age: f64) {
        for (age, _) in &mut self.0 {
            age.add(1.0, elapsed);
        }
        if jobs > 0.0 {
            self.0.push((Fading::new(age), Fading::new(jobs)));
        }
    }

    /// The queue says that its oldest job has waited this long.
    pub fn age_oldest_to(&mut self, age: f64) {
        if let Some((oldest, _)) = self.0.first_mut() {
            *oldest = Fading::new(oldest.get().max(age));
        }
    }

    /// Takes jobs from the front until `waiting` are left, and tells `left` the age and number of those that go.
    pub fn leave(&mut self, waiting: f64, mut left: impl FnMut(f64, f64)) {
        let mut leaving = self.jobs() - waiting;
        self.0.retain_mut(|(age, jobs)| {
            let going = jobs.get().min(leaving);
            if going > 0.0 {
                left(age.get(), going);
                leaving -= going;
            }
            // Less than this is a rounding error.
            jobs.add(1.0, -going.max(0.0)) > 1e-3 && waiting > 0.0
        });
        if self.0.len() > MOST_COHORTS {
            self.merge_closest();
        }
    }

    /// The younger of the two takes the age of the older, so that no deadline is missed for it.
    fn merge_closest(&mut self) {
        let span = |first: usize| self.0[first].0.get() - self.0.get(first + 2).map_or(0.0, |(age, _)| age.get());
        let first = (0..self.0.len() - 1).min_by(|&a, &b| span(a).total_cmp(&span(b))).unwrap_or(0);
        let (_, jobs) = self.0.remove(first + 1);
        self.0[first].1.add(1.0, jobs.get());
    }
}
