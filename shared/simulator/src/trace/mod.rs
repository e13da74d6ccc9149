//! A trace: when each job arrived and how long it ran.

mod cells;
mod header;
mod read;
mod recording;
mod rows;

use std::io::{self, BufWriter, Write};

use jiff::Timestamp;

pub use header::{Layout, Unit};

pub const MAX_JOBS: usize = 10_000_000;
/// Both the span of arrivals and any one job.
pub const MAX_DAYS: u32 = 400;
pub const MAX_TRACE_BYTES: u64 = 1 << 30;
pub const MAX_ROW_BYTES: usize = 1 << 20;
const MAX_SECONDS: f64 = MAX_DAYS as f64 * 86_400.0;
/// Where a trace in plain seconds begins: Monday 2024-01-01 00:00 UTC.
const A_MONDAY: Timestamp = Timestamp::constant(1_704_067_200, 0);

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Job {
    /// Since the trace's start.
    pub arrival_s: f64,
    pub duration_s: f64,
}

/// At least one job, in any order.
#[derive(Debug, Clone, PartialEq)]
pub struct Trace {
    jobs: Vec<Job>,
    start: Timestamp,
    queue_names: Vec<String>,
    /// For each job, a position in `queue_names`. Empty if the trace names no queues.
    queues: Vec<u16>,
    notes: Vec<String>,
}

/// What is wrong with a trace, with the fix.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}{problem}", .line.map(|line| format!("line {line}: ")).unwrap_or_default())]
pub struct TraceError {
    pub line: Option<u64>,
    pub problem: String,
}

impl From<String> for TraceError {
    fn from(problem: String) -> Self {
        Self { line: None, problem }
    }
}

impl Trace {
    pub fn new(jobs: Vec<Job>) -> Result<Self, TraceError> {
        let is_valid = |job: &Job| [job.arrival_s, job.duration_s].iter().all(|s| (0.0..=MAX_SECONDS).contains(s));
        match jobs.iter().find(|job| !is_valid(job)) {
            Some(job) => Err(format!("{job:?} is not between 0 and {MAX_DAYS} days").into()),
            None if jobs.is_empty() => Err("it has no jobs; add a row for each".to_owned().into()),
            None if jobs.len() > MAX_JOBS => Err(too_many_jobs().into()),
            None => Ok(Self { jobs, start: A_MONDAY, queue_names: Vec::new(), queues: Vec::new(), notes: Vec::new() }),
        }
    }

    /// Sets the clock time of second 0, which profiles and schedules go by.
    pub fn starting_at(self, start: Timestamp) -> Self {
        Self { start, ..self }
    }

    pub fn jobs(&self) -> &[Job] {
        &self.jobs
    }

    pub fn start(&self) -> Timestamp {
        self.start
    }

    pub fn queue_names(&self) -> &[String] {
        &self.queue_names
    }

    /// What its reading assumed or left out.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    pub fn mean_duration_s(&self) -> f64 {
        self.jobs.iter().map(|job| job.duration_s).sum::<f64>() / self.jobs.len() as f64
    }

    pub fn write(&self, to: impl Write) -> io::Result<()> {
        let mut to = BufWriter::new(to);
        writeln!(to, "arrival_s,duration_s")?;
        self.jobs.iter().try_for_each(|job| writeln!(to, "{},{}", job.arrival_s, job.duration_s))?;
        to.flush()
    }

    pub(crate) fn queue_of(&self, job: u32) -> Option<usize> {
        self.queues.get(job as usize).map(|&queue| queue.into())
    }

    /// Positions in `jobs`. Jobs that arrive together keep the trace's order.
    pub(crate) fn in_order_of_arrival(&self) -> Vec<u32> {
        let mut order: Vec<u32> = (0..self.jobs.len() as u32).collect();
        order.sort_by(|&a, &b| self.jobs[a as usize].arrival_s.total_cmp(&self.jobs[b as usize].arrival_s));
        order
    }
}

fn too_many_jobs() -> String {
    format!("it has more than {MAX_JOBS} jobs; replay a shorter part")
}
