//! How long a pool's jobs have waited, from the best source that each queue allows.

use std::time::Duration;

use jiff::Timestamp;

use crate::load::Load;
use crate::spec::{Algorithm, ItemAge, Pool, Rule};
use crate::time::{parse_timestamp, since};
use crate::{AgeSource, Observation, OldestAge, QueueReading, Reason, Sample, Sampling};

/// The greatest age among the queues that have jobs which may start. `waiting_since` is kept up to date.
pub(crate) fn measure(
    pool: &Pool,
    observation: &Observation,
    load: &Load,
    waiting_since: &mut Option<Timestamp>,
    now: Timestamp,
    reasons: &mut Vec<Reason>,
) -> (Duration, AgeSource) {
    let mut oldest = (Duration::ZERO, AgeSource::Waiting);
    if load.waiting == 0 {
        // A queue that could not be read has not been seen empty.
        *waiting_since = waiting_since.filter(|_| !load.complete);
        return oldest;
    }
    let waited = since(*waiting_since.get_or_insert(now), now);
    let open =
        pool.lanes.iter().enumerate().filter(|(index, _)| load.lanes.get(*index).is_none_or(|lane| lane.waiting > 0));
    for &index in open.flat_map(|(_, lane)| &lane.queues) {
        let Ok(reading @ QueueReading { waiting: 1.., paused: false, .. }) = &observation.queues[index] else {
            continue;
        };
        if let Sampling::Skipped(why) = &reading.sampling {
            reasons.push(Reason::NotSampled { queue: pool.queues[index].name.to_owned(), why: why.clone() });
        }
        let age = match (&pool.rule, &reading.sampling, reading.age) {
            (Rule::ItemAge(rule), Sampling::Messages(samples), _) if !samples.is_empty() => sampled(rule, samples, now),
            (_, _, Some(OldestAge::Exact(age))) => (age, AgeSource::Service),
            (_, _, Some(OldestAge::AtMost(age))) if age < waited => (age, AgeSource::Service),
            _ => (waited, AgeSource::Waiting),
        };
        if age.0 >= oldest.0 {
            oldest = age;
        }
    }
    oldest
}

fn sampled(rule: &ItemAge, samples: &[Sample], now: Timestamp) -> (Duration, AgeSource) {
    let mut unmatched = 0;
    let ages = samples.iter().map(|sample| {
        let own =
            rule.regexp.as_ref().map(|pattern| parse_timestamp(pattern.0.captures(&sample.body)?.get(1)?.as_str()));
        unmatched += u32::from(own == Some(None));
        since(own.flatten().unwrap_or(sample.sent), now)
    });
    let (algorithm, messages) = (rule.algorithm.unwrap_or_default(), samples.len() as u32);
    let age = match algorithm {
        Algorithm::Average => ages.sum::<Duration>() / messages,
        Algorithm::Maximum => ages.max().unwrap_or_default(),
    };
    (age, AgeSource::Sampled { algorithm, messages, unmatched })
}
