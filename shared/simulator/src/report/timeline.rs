//! A run in equal steps of time, worked out from its record.

use crate::Run;
use crate::run::percentile;

const MOST_STEPS: f64 = 320.0;

/// Each series has one value for each step.
pub(super) struct Timeline {
    pub step_s: f64,
    pub most_waiting: Vec<f64>,
    /// Means over the step.
    pub paid_workers: Vec<f64>,
    pub busy_workers: Vec<f64>,
    /// Of the jobs that arrived in the step; zero if none did.
    pub p50_wait_s: Vec<f64>,
    pub p95_wait_s: Vec<f64>,
}

impl Timeline {
    /// It runs to the end of the last paid hour or minute, so its series add up to the run's totals.
    pub fn of(run: &Run) -> Self {
        let paid = || run.instances.iter().map(|it| (it.launched_s, it.launched_s + it.paid_s(run.billing)));
        let end_s = paid().map(|(_, to)| to).fold(run.end_s(), f64::max);
        let unit_s = if end_s > 60.0 * MOST_STEPS { 60.0 } else { 1.0 };
        let step_s = (end_s / MOST_STEPS / unit_s).ceil() * unit_s;
        let steps = Steps { step_s, count: (end_s / step_s).ceil() as usize };

        let mut waits = vec![Vec::new(); steps.count];
        run.jobs.iter().for_each(|job| waits[steps.index(job.arrival_s)].push(job.wait_s()));
        let [p50_wait_s, p95_wait_s] = [50, 95].map(|percent| {
            waits.iter_mut().map(|waits| if waits.is_empty() { 0.0 } else { percentile(waits, percent) }).collect()
        });
        let busy_slots = steps.mean_overlap(run.jobs.iter().map(|job| (job.start_s, job.end_s)));
        Self {
            step_s,
            most_waiting: steps.most_waiting(run),
            paid_workers: steps.mean_overlap(paid()),
            busy_workers: busy_slots.into_iter().map(|slots| slots / f64::from(run.slots)).collect(),
            p50_wait_s,
            p95_wait_s,
        }
    }

    /// The running total of a number of workers, in worker-hours times `price`.
    pub fn spent(&self, workers: &[f64], price: f64) -> Vec<f64> {
        let add = |sum: &mut f64, workers: &f64| {
            *sum += workers * self.step_s / 3600.0 * price;
            Some(*sum)
        };
        workers.iter().scan(0.0, add).collect()
    }
}

struct Steps {
    step_s: f64,
    count: usize,
}

impl Steps {
    fn index(&self, at_s: f64) -> usize {
        ((at_s / self.step_s) as usize).min(self.count - 1)
    }

    /// How many of the spans are open, on average, in each step.
    fn mean_overlap(&self, spans: impl Iterator<Item = (f64, f64)>) -> Vec<f64> {
        // For each step: the change in open spans, and the part of the step for which those changes hold.
        let mut changes = vec![(0.0, 0.0); self.count];
        for (at_s, by) in spans.flat_map(|(from, to)| [(from, 1.0), (to, -1.0)]) {
            let index = self.index(at_s);
            changes[index].0 += by;
            changes[index].1 += by * (index as f64 + 1.0 - at_s / self.step_s);
        }
        let mean =
            |open: &mut f64, (by, within): (f64, f64)| Some((std::mem::replace(open, *open + by) + within).max(0.0));
        changes.into_iter().scan(0.0, mean).collect()
    }

    fn most_waiting(&self, run: &Run) -> Vec<f64> {
        let waited = run.jobs.iter().filter(|job| job.start_s > job.arrival_s);
        let mut changes: Vec<(f64, i32)> = waited.flat_map(|job| [(job.arrival_s, 1), (job.start_s, -1)]).collect();
        changes.sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        let (mut changes, mut waiting) = (changes.into_iter().peekable(), 0);
        let most_in = |step| {
            let mut most = waiting;
            while let Some((_, by)) = changes.next_if(|&(at_s, _)| self.index(at_s) == step) {
                waiting += by;
                most = most.max(waiting);
            }
            f64::from(most)
        };
        (0..self.count).map(most_in).collect()
    }
}

#[cfg(test)]
mod tests {
    use headcount_core::Billing;

    use super::*;
    use crate::{Instance, JobRecord};

    #[test]
    fn the_series_add_up_to_the_record() {
        let job = |arrival_s, start_s, end_s| JobRecord { arrival_s, start_s, end_s, instance: 0 };
        let run = Run {
            jobs: vec![job(0.0, 95.0, 200.5), job(30.0, 200.5, 1000.0)],
            instances: vec![Instance { launched_s: 5.0, gone_s: 1000.0 }],
            billing: Billing::Hourly,
            slots: 1,
            cut_off: 0,
        };
        let timeline = Timeline::of(&run);
        let total = |workers| *timeline.spent(workers, 3600.0).last().unwrap();
        assert_eq!(timeline.step_s, 12.0);
        assert!((total(&timeline.paid_workers) - 3600.0).abs() < 1e-6);
        assert!((total(&timeline.busy_workers) - 905.0).abs() < 1e-6);
        assert_eq!([0, 2, 10, 17].map(|step| timeline.most_waiting[step]), [1.0, 2.0, 1.0, 0.0]);
        assert_eq!([0, 1, 2].map(|step| timeline.p95_wait_s[step]), [95.0, 0.0, 170.5]);
    }
}
