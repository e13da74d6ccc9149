//! What happened since the last tick: how many jobs arrived, started and ended, and how long they had waited.

use headcount_protocol::{Histogram, Tally, bucket_of};
use serde::{Deserialize, Serialize};

use super::job_time::{JobTime, Pace};
use super::service::Waits;
use super::slots::Slots;
use super::terms::Terms;
use super::unreported::Unreported;
use crate::fading::{Fading, kept};
use crate::meter::{Gain, Meter};
use crate::rules::backlog::Backlog;
use crate::situation::Situation;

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
pub(super) struct Flow {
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

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Watch {
    backlog: Backlog,
    meter: Meter,
    /// The agents' totals at the last tick.
    waits: Histogram,
    /// Arrivals that were counted before they happened.
    skew: Fading,
    quiet_for: Fading,
    /// The waiting that agents reported and the counts did not show, and the jobs that queued.
    unseen: (Fading, Fading),
    #[serde(skip_serializing_if = "Option::is_none")]
    unreported: Option<Unreported>,
}

impl Watch {
    pub fn observe(
        &mut self,
        situation: &Situation,
        terms: &Terms,
        slots: &Slots,
        job_time: &mut JobTime,
        waits: &mut Waits,
    ) -> Flow {
        let mut flow = Flow { waiting: waiting(situation, slots), ..Flow::default() };
        let rise = flow.waiting - self.backlog.jobs();
        let gain = self.meter.read(situation.tally());
        let started = if situation.has_counting_agents() {
            self.unreported = None;
            job_time.observe(slots, gain.map(|gain| gain.completed + gain.failed), terms);
            gain.map_or(0.0, |gain| gain.started)
        } else {
            self.unreported.get_or_insert_default().starts(situation, terms, slots, rise, job_time)
        };

        // Jobs that are found waiting, with no tick before, may be of any age and say nothing of the rate.
        let joined = (rise + started).max(0.0);
        let is_first = terms.elapsed == 0.0 && self.backlog.jobs() == 0.0;
        self.backlog.join(terms.elapsed, joined, if is_first { situation.age.as_secs_f64() } else { terms.elapsed });
        if terms.elapsed > 0.0 {
            let net = rise + started - self.skew.get() * kept(terms.elapsed, SKEW_MEMORY);
            (flow.arrived, self.skew) = (net.max(0.0), Fading::new((-net).max(0.0)));
        }

        waits.fade(terms.elapsed);
        self.count_waits(situation, terms, gain, &mut flow, waits);

        let in_time = self.backlog.cohorts().filter(|(age, _)| *age <= terms.target + terms.tick);
        flow.in_time = in_time.map(|(_, jobs)| jobs).sum();
        let is_quiet = flow.waiting + flow.arrived + slots.busy() == 0.0;
        flow.quiet_for = if is_quiet { self.quiet_for.add(1.0, terms.elapsed) } else { self.quiet_for.add(0.0, 0.0) };
        flow
    }

    /// Takes the jobs that started out of the backlog. Their waits are the agents' word if there is one.
    fn count_waits(
        &mut self,
        situation: &Situation,
        terms: &Terms,
        gain: Option<Gain>,
        flow: &mut Flow,
        waits: &mut Waits,
    ) {
        let waiting = flow.waiting;
        let mut count = |bucket: usize, jobs: f64, late: f64| {
            waits.record(bucket, jobs, late);
            (flow.started, flow.late) = (flow.started + jobs, flow.late + late);
        };
        // An agent counts the time for which a profile held a job back, which no worker could have shortened.
        let tally = situation.tally().filter(|tally| !tally.waits.0.is_empty() && !situation.pool.has_profiles());
        let Some(Tally { waits: reported, .. }) = tally else {
            return self.backlog.leave(waiting, |age, jobs| {
                // Each arrived in one tick and started in another, so waited between `age` and two ticks less.
                let late = ((age - terms.target) / terms.elapsed.max(1.0)).clamp(0.0, 1.0);
                count(bucket_of(age - terms.elapsed), jobs, jobs * late);
            });
        };
        let (mut seen_waiting, mut queued) = (0.0, 0.0);
        self.backlog.leave(waiting, |age, jobs| seen_waiting += (age - terms.elapsed) * jobs);
        if let Some(gain) = gain {
            let (last_on_time, last_at_once) = (bucket_of(terms.target), bucket_of(terms.tick));
            for (bucket, total) in reported.0.iter().enumerate().take(Histogram::BUCKETS) {
                let jobs = total.saturating_sub(self.waits.0.get(bucket).copied().unwrap_or(0)) as f64;
                if jobs > 0.0 {
                    count(bucket, jobs, if bucket > last_on_time { jobs } else { 0.0 });
                    queued += if bucket > last_at_once { jobs } else { 0.0 };
                }
            }
            let kept = kept(queued, LAG_JOBS.max(queued * LAG_TICKS));
            self.unseen.0.add(kept, (gain.waited_s - seen_waiting).min(LONGEST_LAG * gain.started));
            self.unseen.1.add(kept, queued);
        }
        self.waits.0.clear();
        self.waits.0.extend(reported.0.iter().take(Histogram::BUCKETS));
    }

    /// Lets this many seconds pass unobserved.
    pub fn skip(&mut self, seconds: f64) {
        self.meter = Meter::default();
        self.backlog.join(seconds, 0.0, 0.0);
    }

    /// How long a job waits before the queue's count shows it.
    pub fn lag(&self) -> f64 {
        let lag = self.unseen.0.get() / (self.unseen.1.get() + LAG_JOBS / 10.0);
        if lag > SHORTEST_LAG { (LAG_MARGIN * lag).min(LONGEST_LAG) } else { 0.0 }
    }

    pub fn backlog(&self) -> &Backlog {
        &self.backlog
    }

    /// Without agents, brings the job time into line with what the counts have shown.
    pub fn correct(&self, pace: Pace) -> Pace {
        self.unreported.as_ref().map_or(pace, |unreported| Pace::steady(unreported.bound(pace.young)))
    }

    /// Without agents, whether the counts have shown enough to bound the job time.
    pub fn has_seen_work(&self) -> bool {
        self.unreported.as_ref().is_some_and(Unreported::has_seen_work)
    }
}

/// The queue's count, less the jobs that agents have started and it has yet to notice.
fn waiting(situation: &Situation, slots: &Slots) -> f64 {
    let Situation { load, observation, .. } = situation;
    let counts_running = observation.queues.iter().flatten().all(|queue| queue.running.is_some());
    let unnoticed = if counts_running { situation.running().saturating_sub(load.running) as f64 } else { 0.0 };
    (load.waiting as f64 - unnoticed.min(slots.just_started)).max(0.0)
}
