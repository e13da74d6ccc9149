//! The flags that say how to read a trace.

use headcount_simulator::{Layout, Unit};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "The trace's columns (by default, found by their usual names)")]
pub struct TraceArgs {
    /// When each job joined the queue
    #[arg(long, value_name = "NAME", requires = "trace")]
    arrival_column: Option<String>,
    /// How long it ran
    #[arg(long, value_name = "NAME", requires = "trace", conflicts_with = "end_column")]
    duration_column: Option<String>,
    /// What a duration's bare number counts: ns, us, ms, s, min, h or days [default: as the column's name says, or s]
    #[arg(long, value_name = "UNIT", requires = "trace", conflicts_with = "end_column")]
    duration_unit: Option<Unit>,
    /// When it began to run; with an end, in place of a duration
    #[arg(long, value_name = "NAME", requires = "trace")]
    start_column: Option<String>,
    /// When it ended
    #[arg(long, value_name = "NAME", requires = "trace")]
    end_column: Option<String>,
    /// Which of the pool's queues it went to
    #[arg(long, value_name = "NAME", requires = "trace")]
    queue_column: Option<String>,
    /// Leave out jobs that have no duration or no end, instead of refusing the trace
    #[arg(long, requires = "trace")]
    skip_unfinished: bool,
}

impl TraceArgs {
    pub fn layout(&self) -> Layout {
        Layout {
            arrival: self.arrival_column.clone(),
            duration: self.duration_column.clone(),
            start: self.start_column.clone(),
            end: self.end_column.clone(),
            queue: self.queue_column.clone(),
            duration_unit: self.duration_unit,
            skip_unfinished: self.skip_unfinished,
        }
    }
}
