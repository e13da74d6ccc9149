//! The ages of the waiting jobs, rebuilt from counts: jobs join at the back and leave from the front.

use serde::{Deserialize, Serialize};

use crate::model::ewma::Ewma;

const MOST_COHORTS: usize = 24;
/// Less than this much of a job is a rounding error.
const FEWEST_JOBS: f64 = 1e-3;

/// Jobs that arrived together.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Cohort {
    /// The most that they have waited.
    pub age_s: f64,
    pub jobs: f64,
}

/// Each cohort's age and jobs, oldest first. They are pairs to be short when stored.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Backlog(Vec<(Ewma, Ewma)>);

impl Backlog {
    /// Oldest first.
    pub fn cohorts(&self) -> impl Iterator<Item = Cohort> {
        self.0.iter().map(|(age, jobs)| Cohort { age_s: age.get(), jobs: jobs.get() })
    }

    pub fn jobs(&self) -> f64 {
        self.jobs_aged(|_| true)
    }

    /// The jobs whose age in seconds passes the test.
    pub fn jobs_aged(&self, test: impl Fn(f64) -> bool) -> f64 {
        self.cohorts().filter(|cohort| test(cohort.age_s)).map(|cohort| cohort.jobs).sum()
    }

    pub(super) fn age_by(&mut self, elapsed_s: f64) {
        for (age, _) in &mut self.0 {
            age.add(elapsed_s);
        }
    }

    pub(super) fn join(&mut self, cohort: Cohort) {
        if cohort.jobs > 0.0 {
            self.0.push((Ewma::new(cohort.age_s), Ewma::new(cohort.jobs)));
        }
    }

    /// The queue says that its oldest job has waited this long.
    pub(super) fn age_oldest_to(&mut self, age_s: f64) {
        if let Some((oldest, _)) = self.0.first_mut() {
            *oldest = Ewma::new(oldest.get().max(age_s));
        }
    }

    /// Takes jobs from the front until `waiting` are left, and shows `on_leave` those that go.
    pub(super) fn shrink_to(&mut self, waiting: f64, mut on_leave: impl FnMut(Cohort)) {
        let mut to_go = self.jobs() - waiting;
        self.0.retain_mut(|(age, jobs)| {
            let going = jobs.get().min(to_go);
            if going > 0.0 {
                on_leave(Cohort { age_s: age.get(), jobs: going });
                to_go -= going;
                jobs.add(-going);
            }
            jobs.get() > FEWEST_JOBS && waiting > 0.0
        });
        if self.0.len() > MOST_COHORTS {
            self.merge_closest();
        }
    }

    /// The younger of the two takes the age of the older, so that no deadline is missed for it.
    fn merge_closest(&mut self) {
        let age_of = |index: usize| self.0.get(index).map_or(0.0, |(age, _)| age.get());
        let merged_span = |older: usize| age_of(older) - age_of(older + 2);
        let older = (0..self.0.len() - 1).min_by(|&a, &b| merged_span(a).total_cmp(&merged_span(b))).unwrap_or(0);
        let (_, younger_jobs) = self.0.remove(older + 1);
        let (_, jobs) = &mut self.0[older];
        jobs.add(younger_jobs.get());
    }
}
