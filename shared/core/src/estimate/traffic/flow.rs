//! What happened since the last tick: how many jobs arrived, started and ended, and how long they had waited.

use headcount_protocol::{Histogram, bucket_of};
use serde::{Deserialize, Serialize};

use super::from_counts::FromCounts;
use super::job_times::{JobTimeLearner, JobTimes};
use super::occupancy::Occupancy;
use super::timing::Timing;
use super::waits::{RecentWaits, share_above};
use crate::estimate::backlog::{Backlog, Cohort};
use crate::estimate::meter::{Delta, Meter};
use crate::model::Jobs;
use crate::model::ewma::{Ewma, decay};
use crate::observe::Facts;

/// Readings that are taken at different moments disagree for about this many seconds.
const SKEW_MEMORY: f64 = 60.0;
/// The lag of the counts is taken over at least this many jobs that queued, and this many ticks in which any did.
const LAG_JOBS: f64 = 200.0;
const LAG_TICKS: f64 = 100.0;
/// Less than this is noise, and more than this has another cause, such as retries.
const SHORTEST_LAG: f64 = 8.0;
const LONGEST_LAG: f64 = 75.0;
/// Late counts also show jobs as waiting after they have started, which hides part of the lag.
const LAG_MARGIN: f64 = 2.0;

#[derive(Debug, Default)]
pub(crate) struct Flow {
    pub waiting: f64,
    /// Of those, the ones that are not late yet.
    pub in_time: f64,
    pub arrived: f64,
    pub started: f64,
    /// Of those that started.
    pub late: f64,
    /// How long nothing has arrived, waited or run.
    pub quiet_for: f64,
}

impl Flow {
    fn count_starts(&mut self, waits: &mut RecentWaits, bucket: usize, jobs: f64, late: f64) {
        waits.record(bucket, jobs, late);
        self.started += jobs;
        self.late += late;
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct FlowMeter {
    backlog: Backlog,
    meter: Meter,
    /// The agents' totals at the last tick.
    waits: Histogram,
    /// Arrivals that were counted before they happened.
    skew: Ewma,
    quiet_for: Ewma,
    unseen: Unseen,
    #[serde(skip_serializing_if = "Option::is_none")]
    from_counts: Option<FromCounts>,
}

/// The waiting that agents reported and the counts did not show, and the jobs that queued.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Unseen {
    wait: Ewma,
    jobs: Ewma,
}

impl FlowMeter {
    pub fn observe(
        &mut self,
        facts: &Facts,
        timing: &Timing,
        slots: &Occupancy,
        job_times: &mut JobTimeLearner,
        waits: &mut RecentWaits,
    ) -> Flow {
        let mut flow = Flow { waiting: waiting(facts, slots), ..Flow::default() };
        let rise = flow.waiting - self.backlog.jobs();
        let running = Jobs((slots.busy() + slots.finishing) as u64);
        let delta = self.meter.read(facts.job_signal, running);
        let started = if facts.job_signal.is_inferred() {
            self.from_counts.get_or_insert_default().starts(facts, timing, slots, rise, job_times)
        } else {
            self.from_counts = None;
            job_times.observe(slots, delta.map(|delta| delta.completed + delta.failed), timing);
            delta.map_or(0.0, |delta| delta.started)
        };

        // Jobs that are found waiting, with no tick before, may be of any age and say nothing of the rate.
        let is_first = timing.elapsed == 0.0 && self.backlog.jobs() == 0.0;
        let age_s = if is_first { facts.age.oldest.as_secs_f64() } else { timing.elapsed };
        self.backlog.age_by(timing.elapsed);
        self.backlog.join(Cohort { age_s, jobs: rise + started });
        if timing.elapsed > 0.0 {
            let net = rise + started - self.skew.get() * decay(timing.elapsed, SKEW_MEMORY);
            flow.arrived = net.max(0.0);
            self.skew = Ewma::new((-net).max(0.0));
        }

        waits.decay(timing.elapsed);
        // An agent counts the time for which a profile held a job back, which no worker could have shortened.
        match facts.job_signal.tally().filter(|tally| !tally.waits.0.is_empty() && !facts.pool.has_profiles()) {
            Some(tally) => self.take_reported_waits(&tally.waits, delta, timing, &mut flow, waits),
            None => self.infer_waits(timing, &mut flow, waits),
        }

        flow.in_time = self.backlog.jobs_aged(|age_s| age_s <= timing.target + timing.tick);
        let is_quiet = flow.waiting + flow.arrived + slots.busy() == 0.0;
        self.quiet_for = Ewma::new(if is_quiet { self.quiet_for.get() + timing.elapsed } else { 0.0 });
        flow.quiet_for = self.quiet_for.get();
        flow
    }

    /// Takes the jobs that started out of the backlog, whose ages say how long they waited.
    fn infer_waits(&mut self, timing: &Timing, flow: &mut Flow, waits: &mut RecentWaits) {
        self.backlog.shrink_to(flow.waiting, |Cohort { age_s, jobs }| {
            // Each arrived in one tick and started in another, so waited between its age and two ticks less.
            let late_share = ((age_s - timing.target) / timing.elapsed.max(1.0)).clamp(0.0, 1.0);
            flow.count_starts(waits, bucket_of(age_s - timing.elapsed), jobs, jobs * late_share);
        });
    }

    /// Takes the jobs that started out of the backlog. The agents say how long they waited, and so how late the counts are.
    fn take_reported_waits(
        &mut self,
        totals: &Histogram,
        delta: Option<Delta>,
        timing: &Timing,
        flow: &mut Flow,
        waits: &mut RecentWaits,
    ) {
        let totals = &totals.0[..totals.0.len().min(Histogram::BUCKETS)];
        let mut seen_waiting = 0.0;
        self.backlog.shrink_to(flow.waiting, |cohort| seen_waiting += (cohort.age_s - timing.elapsed) * cohort.jobs);
        if let Some(delta) = delta {
            let last_at_once = bucket_of(timing.tick);
            let mut queued = 0.0;
            for (bucket, total) in totals.iter().enumerate() {
                let jobs = total.saturating_sub(self.waits.0.get(bucket).copied().unwrap_or(0)) as f64;
                if jobs > 0.0 {
                    flow.count_starts(waits, bucket, jobs, jobs * share_above(bucket, timing.target));
                    queued += if bucket > last_at_once { jobs } else { 0.0 };
                }
            }
            let decay = decay(queued, LAG_JOBS.max(queued * LAG_TICKS));
            self.unseen.wait.update(decay, (delta.waited_s - seen_waiting).min(LONGEST_LAG * delta.started));
            self.unseen.jobs.update(decay, queued);
        }
        totals.clone_into(&mut self.waits.0);
    }

    /// Lets this many seconds pass unobserved.
    pub fn skip(&mut self, seconds: f64) {
        self.meter = Meter::default();
        self.backlog.age_by(seconds);
    }

    /// How long a job waits before the queue's count shows it.
    pub fn lag(&self) -> f64 {
        let lag = self.unseen.wait.get() / (self.unseen.jobs.get() + LAG_JOBS / 10.0);
        if lag > SHORTEST_LAG { (LAG_MARGIN * lag).min(LONGEST_LAG) } else { 0.0 }
    }

    pub fn backlog(&self) -> &Backlog {
        &self.backlog
    }

    /// Without reports, brings the job time into line with what the counts have shown.
    pub fn bound(&self, learned: JobTimes) -> JobTimes {
        self.from_counts.as_ref().map_or(learned, |counts| JobTimes::alike(counts.bound(learned.young)))
    }

    /// Without reports, whether the counts have shown enough to bound the job time.
    pub fn has_seen_work(&self) -> bool {
        self.from_counts.as_ref().is_some_and(FromCounts::has_seen_work)
    }
}

/// The queue's count, less the jobs that agents have started and it has yet to notice.
fn waiting(facts: &Facts, slots: &Occupancy) -> f64 {
    let unnoticed = if facts.load.hides_running { Jobs::ZERO } else { facts.running() - facts.load.running };
    (facts.load.waiting.as_f64() - unnoticed.as_f64().min(slots.just_started)).max(0.0)
}
