//! The record of one replay, and the figures that follow from it.

use std::io::{self, BufWriter, Write};

use headcount_core::Billing;
use serde::Serialize;

use crate::clock::{HOUR, MINUTE, Nanos, from_seconds, seconds};

/// Times are seconds since the replay began.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct JobRecord {
    pub arrival_s: f64,
    pub start_s: f64,
    pub end_s: f64,
    /// A position in [`Run::instances`].
    pub instance: u32,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Instance {
    pub launched_s: f64,
    /// When billing stops, before the bill is rounded up.
    pub gone_s: f64,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Run {
    /// In the trace's order. A job that was cut off appears as the attempt that finished.
    pub jobs: Vec<JobRecord>,
    /// In the order of launch.
    pub instances: Vec<Instance>,
    pub billing: Billing,
    pub slots: u32,
    /// How many times a worker was ended under a running job.
    pub cut_off: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Score {
    pub jobs: usize,
    /// The sum of the jobs' durations.
    pub work_s: f64,
    /// Worker-seconds billed.
    pub paid_s: f64,
    /// Waits, by nearest rank.
    pub p50_s: f64,
    pub p95_s: f64,
    pub p99_s: f64,
    pub max_s: f64,
    pub launches: usize,
    /// The part of the paid slot time in which no job ran, from 0 to 1.
    pub idle_share: f64,
    pub cut_off: u64,
}

impl JobRecord {
    pub fn wait_s(&self) -> f64 {
        seconds(between(self.arrival_s, self.start_s))
    }
}

impl Instance {
    /// At least a minute, or every hour begun.
    pub fn paid_s(&self, billing: Billing) -> f64 {
        let life = between(self.launched_s, self.gone_s);
        seconds(match billing {
            Billing::PerSecond => life.max(MINUTE),
            Billing::Hourly => life.max(1).next_multiple_of(HOUR),
        })
    }
}

fn between(from_s: f64, to_s: f64) -> Nanos {
    from_seconds(to_s).saturating_sub(from_seconds(from_s))
}

/// The value of nearest rank. `values` is reordered, and must not be empty.
pub(crate) fn percentile(values: &mut [f64], percent: usize) -> f64 {
    let rank = (values.len() * percent).div_ceil(100).max(1);
    *values.select_nth_unstable_by(rank - 1, f64::total_cmp).1
}

impl Run {
    pub fn score(&self) -> Score {
        let mut waits: Vec<f64> = self.jobs.iter().map(JobRecord::wait_s).collect();
        let [p50_s, p95_s, p99_s, max_s] = [50, 95, 99, 100].map(|percent| percentile(&mut waits, percent));
        let work: u128 = self.jobs.iter().map(|job| u128::from(between(job.start_s, job.end_s))).sum();
        let paid: u128 = self.instances.iter().map(|it| u128::from(from_seconds(it.paid_s(self.billing)))).sum();
        let (work_s, paid_s) = (work as f64 / 1e9, paid as f64 / 1e9);
        Score {
            jobs: self.jobs.len(),
            work_s,
            paid_s,
            p50_s,
            p95_s,
            p99_s,
            max_s,
            launches: self.instances.len(),
            idle_share: 1.0 - work_s / (paid_s * f64::from(self.slots)),
            cut_off: self.cut_off,
        }
    }

    /// The share of jobs that started within `wait_s`, from 0 to 1.
    pub fn share_within(&self, wait_s: f64) -> f64 {
        self.jobs.iter().filter(|job| job.wait_s() <= wait_s).count() as f64 / self.jobs.len() as f64
    }

    /// When the last job ended.
    pub fn end_s(&self) -> f64 {
        self.jobs.iter().map(|job| job.end_s).fold(0.0, f64::max)
    }

    pub fn write_jobs(&self, to: impl Write) -> io::Result<()> {
        let mut to = BufWriter::new(to);
        writeln!(to, "arrival_s,start_s,end_s,instance")?;
        for JobRecord { arrival_s, start_s, end_s, instance } in &self.jobs {
            writeln!(to, "{arrival_s},{start_s},{end_s},{instance}")?;
        }
        to.flush()
    }

    pub fn write_instances(&self, to: impl Write) -> io::Result<()> {
        let mut to = BufWriter::new(to);
        writeln!(to, "instance,launched_s,gone_s")?;
        for (instance, Instance { launched_s, gone_s }) in self.instances.iter().enumerate() {
            writeln!(to, "{instance},{launched_s},{gone_s}")?;
        }
        to.flush()
    }
}
