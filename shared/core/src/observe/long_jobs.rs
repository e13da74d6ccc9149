//! Whether jobs have been seen to outlast the time that a stopped worker is given.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::load::Load;
use super::tick::Tick;
use crate::model::clock::{Jump, true_for};
use crate::model::spec::Pool;
use crate::model::time::{HOUR, apart, seconds, since};
use crate::model::{FleetReading, Jobs, Obstacle, OldestAge};

/// What most platforms give, and so what is assumed of one that does not say.
const USUAL_GRACE_PERIOD: Duration = Duration::from_secs(30);
/// A long job is remembered for over a week, so that a weekly one is expected. One that is only suspected is not.
const KNOWN_FOR: Duration = Duration::from_secs(8 * 24 * 3600);
const SUSPECTED_FOR: Duration = HOUR;
/// A broker's counter may be this late.
const COUNTER_DELAY: Duration = Duration::from_secs(10);
/// Short jobs can leave the counts the same for a reading or two.
const STILL_READINGS: u32 = 4;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct LongJobs {
    known: Option<Sighting>,
    suspected: Option<Sighting>,
    watched: Option<Watched>,
    nothing_waiting_since: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Sighting {
    at: Timestamp,
    #[serde(with = "seconds")]
    ran: Duration,
}

/// The jobs that were running at one reading, followed until they may all have ended.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Watched {
    since: Timestamp,
    readings: u32,
    running: Jobs,
    finished: Option<u64>,
    /// At the latest reading.
    waiting: Jobs,
}

pub(super) fn grace_period(pool: &Pool, fleet: &FleetReading) -> Duration {
    let unlimited = pool.fleet.abilities.lets_jobs_finish.then_some(Duration::MAX);
    pool.grace_period.or(unlimited).or(fleet.grace_period).unwrap_or(USUAL_GRACE_PERIOD)
}

impl LongJobs {
    pub fn observe(&mut self, tick: Tick, grace: Duration, load: &Load) -> Option<Obstacle> {
        let now = tick.now;
        self.known.take_if(|job| apart(job.at, now) > KNOWN_FOR);
        self.suspected.take_if(|job| apart(job.at, now) > SUSPECTED_FOR);

        let queues = || tick.observation.queues.iter().flatten();
        let mut known = queues().filter_map(|queue| queue.longest_running).max().unwrap_or_default();
        let mut suspected = Duration::ZERO;
        let by_age = self.by_age(tick, load);
        let by_counts = self.by_counts(tick, load);
        if queues().any(|queue| queue.running > Some(0) && queue.longest_running.is_none()) {
            match tick.observation.finished() {
                Some(_) => known = known.max(by_counts.saturating_sub(COUNTER_DELAY)),
                None => suspected = by_counts.max(by_age),
            }
        }
        for (sighting, ran) in [(&mut self.known, known), (&mut self.suspected, suspected)] {
            if ran > grace {
                *sighting = Some(Sighting { at: now, ran: sighting.map_or(ran, |before| before.ran.max(ran)) });
            }
        }
        let job = [self.known, self.suspected].into_iter().flatten().map(|job| job.ran).max()?;
        (job > grace).then_some(Obstacle::OutlastsGrace { job, grace })
    }

    /// While nothing waits, a queue's oldest message is a running job, or one that is hidden until its next try.
    fn by_age(&mut self, Tick { observation, now, .. }: Tick, load: &Load) -> Duration {
        let none_waits = load.is_complete && load.waiting.is_zero();
        let none_has_waited_for = true_for(&mut self.nothing_waiting_since, none_waits, now).unwrap_or_default();
        let ages = observation.queues.iter().flatten().filter_map(|queue| match queue.age {
            Some(OldestAge::AtMost(age)) if queue.running > Some(0) => Some(age),
            _ => None,
        });
        // The figure is late, and an older one may be of a message that was waiting.
        ages.max().unwrap_or_default().min(none_has_waited_for.saturating_sub(OldestAge::DELAY))
    }

    /// Until as many jobs have ended as were running, one of those still runs.
    fn by_counts(&mut self, tick: Tick, load: &Load) -> Duration {
        let Tick { pool, observation, now, last_tick } = tick;
        let finished = observation.finished();
        let has_jumped = last_tick.is_none_or(|last| Jump::between(last, now, pool.interval).is_some());
        self.watched.take_if(|watched| {
            let may_have_ended = match watched.finished.zip(finished) {
                Some((then, total)) => total.checked_sub(then).is_none_or(|ended| Jobs(ended) >= watched.running),
                None => load.running != watched.running || load.waiting < watched.waiting,
            };
            may_have_ended || has_jumped || watched.finished.is_some() != finished.is_some()
        });
        if !load.is_complete || load.running.is_zero() {
            self.watched = None;
            return Duration::ZERO;
        }
        let Load { running, waiting, .. } = *load;
        let watched = self.watched.get_or_insert(Watched { since: now, readings: 0, running, finished, waiting });
        watched.readings = watched.readings.saturating_add(1);
        watched.waiting = waiting;
        let lasted = since(watched.since, now);
        let by_rate = observation.deletions_per_s(now) * lasted.as_secs_f64();
        let is_still = watched.readings >= STILL_READINGS && by_rate < running.as_f64();
        if finished.is_some() || is_still { lasted } else { Duration::ZERO }
    }
}
