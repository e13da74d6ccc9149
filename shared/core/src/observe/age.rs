//! How long a pool's jobs have waited, from the best source that each queue allows.

use std::time::Duration;

use jiff::Timestamp;

use super::load::Load;
use crate::model::clock::{no_later_than, true_for};
use crate::model::spec::{Algorithm, ItemAge, Pool};
use crate::model::time::{parse_timestamp, since};
use crate::model::{AgeSource, Observation, OldestAge, Reason, RuleTraits, Sample, Sampling};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Age {
    pub oldest: Duration,
    pub source: AgeSource,
}

/// The greatest age among the queues that have jobs which may start. `waiting_since` is kept up to date.
pub(super) fn measure(
    pool: &Pool,
    observation: &Observation,
    load: &Load,
    waiting_since: &mut Option<Timestamp>,
    now: Timestamp,
    reasons: &mut Vec<Reason>,
) -> Age {
    let mut greatest = Age { oldest: Duration::ZERO, source: AgeSource::Waiting };
    if load.waiting.is_zero() && !load.is_complete {
        // A queue that could not be read has not been seen empty.
        no_later_than(waiting_since, now);
        return greatest;
    }
    let Some(waited) = true_for(waiting_since, load.waiting.any(), now) else { return greatest };
    let is_held_back = |lane: usize| load.lanes.get(lane).is_some_and(|lane| lane.waiting.is_zero());
    let open_lanes = pool.lanes.iter().enumerate().filter(|(index, _)| !is_held_back(*index));
    for &index in open_lanes.flat_map(|(_, lane)| &lane.queues) {
        let Ok(reading) = &observation.queues[index] else { continue };
        if reading.waiting == 0 || reading.paused {
            continue;
        }
        if let Sampling::Skipped(why) = &reading.sampling {
            reasons.push(Reason::NotSampled { queue: pool.queues[index].name.clone(), why: why.clone() });
        }
        let age = match (RuleTraits::of(&pool.rule).age, &reading.sampling, reading.age) {
            (Some(settings), Sampling::Messages(samples), _) if !samples.is_empty() => sampled(settings, samples, now),
            (_, _, Some(OldestAge::Exact(oldest))) => Age { oldest, source: AgeSource::Service },
            (_, _, Some(OldestAge::AtMost(oldest))) if oldest < waited => Age { oldest, source: AgeSource::Service },
            _ => Age { oldest: waited, source: AgeSource::Waiting },
        };
        if age.oldest >= greatest.oldest {
            greatest = age;
        }
    }
    greatest
}

fn sampled(settings: &ItemAge, samples: &[Sample], now: Timestamp) -> Age {
    let mut ages = Vec::new();
    let mut unmatched = 0;
    for sample in samples {
        let mut sent = sample.sent;
        if let Some(pattern) = &settings.regexp {
            let text = pattern.0.captures(&sample.body).and_then(|groups| groups.get(1));
            match text.and_then(|text| parse_timestamp(text.as_str())) {
                Some(own) => sent = own,
                None => unmatched += 1,
            }
        }
        ages.push(since(sent, now));
    }
    let algorithm = settings.algorithm.unwrap_or_default();
    let messages = samples.len() as u32;
    let oldest = match algorithm {
        Algorithm::Average => ages.into_iter().sum::<Duration>() / messages,
        Algorithm::Maximum => ages.into_iter().max().unwrap_or_default(),
    };
    Age { oldest, source: AgeSource::Sampled { algorithm, messages, unmatched } }
}
