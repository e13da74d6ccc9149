//! The figures of one arm, from what its workers and its kubelet saw. No scaler is asked.

use std::collections::BTreeMap;

use headcount_tests::kubernetes::PodLife;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::SLOTS;
use crate::load::Load;

/// A line that `job.rb` wrote.
#[derive(Serialize, Deserialize)]
pub struct Event {
    pub event: What,
    job: Option<usize>,
    pod: String,
    at: f64,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum What {
    Up,
    Start,
    End,
}

/// Times are in seconds since 1970.
#[derive(Serialize)]
pub struct Record {
    pub sent: Vec<f64>,
    pub events: Vec<Event>,
    pub pods: BTreeMap<String, PodLife>,
}

#[derive(Clone, Copy)]
pub struct Window {
    pub start: f64,
    pub end: f64,
}

pub struct Score {
    pub p95_wait_s: f64,
    pub longest_wait_s: f64,
    pub idle_worker_s: f64,
    pub cut_off: usize,
    pub run_twice: usize,
    pub boots: usize,
    pub mean_boot_s: f64,
}

pub fn seconds(time: Timestamp) -> f64 {
    time.as_duration().as_secs_f64()
}

impl Score {
    pub fn of(record: &Record, load: &Load, window: Window) -> Self {
        let mut waits = Vec::new();
        let mut cut_off = 0;
        let mut run_twice = 0;
        for (job, sent) in record.sent.iter().enumerate() {
            let events = || record.events.iter().filter(|event| event.job == Some(job));
            let starts: Vec<f64> = events().filter(|event| event.event == What::Start).map(|event| event.at).collect();
            let ends = events().filter(|event| event.event == What::End).count();
            waits.push(starts.first().unwrap_or(&window.end) - sent);
            cut_off += usize::from(starts.len() > ends);
            run_twice += usize::from(starts.len() > 1);
        }
        waits.sort_by(f64::total_cmp);

        let paid_for = |pod: &PodLife| {
            let end = pod.ended.map_or(window.end, seconds).min(window.end);
            (end - seconds(pod.created).max(window.start)).max(0.0)
        };
        let paid: f64 = record.pods.values().map(paid_for).sum();
        let boot_of = |(name, pod): (&String, &PodLife)| {
            let up = record.events.iter().find(|event| event.event == What::Up && event.pod == *name)?;
            Some(up.at - seconds(pod.created))
        };
        let boots: Vec<f64> = record.pods.iter().filter_map(boot_of).collect();
        Self {
            p95_wait_s: waits[(95 * waits.len()).div_ceil(100) - 1],
            longest_wait_s: waits[waits.len() - 1],
            idle_worker_s: paid - load.work() / f64::from(SLOTS),
            cut_off,
            run_twice,
            boots: boots.len(),
            mean_boot_s: boots.iter().sum::<f64>() / boots.len() as f64,
        }
    }
}
