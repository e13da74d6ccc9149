//! A reading of one queue.

use std::time::Duration;

use jiff::Timestamp;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct QueueReading {
    pub waiting: u64,
    /// `None` where the queue cannot tell, as with a Redis list, whose jobs vanish when a worker takes them.
    pub running: Option<u64>,
    /// Jobs that may not start yet.
    pub delayed: u64,
    /// Of the delayed jobs, those that are not known to be due within minutes. They hold up no release.
    pub due_later: u64,
    /// It holds work that only a live worker can recover or begin, such as the task of a Celery worker that died.
    pub needs_worker: bool,
    /// Why a worker may be busy although no count shows it, as in "a Sidekiq process is busy on queue reports".
    pub may_be_busy: Option<String>,
    /// Why the counts are only lower bounds, such as a node that did not answer.
    pub partial: Option<String>,
    /// The queue delivers nothing for now, so more workers would not help.
    pub paused: bool,
    /// The service's own word on its oldest message, when fresh.
    pub age: Option<OldestAge>,
    /// For how long the longest of the running jobs has run.
    pub longest_running: Option<Duration>,
    /// The jobs that have ended since some beginning, by the broker's own counter. It may start again from zero.
    pub finished: Option<u64>,
    pub sampling: Sampling,
    /// Recent whole minutes, oldest first. They arrive some minutes late.
    pub rates: Vec<MinuteRates>,
}

impl QueueReading {
    pub fn counts(waiting: u64, running: u64) -> Self {
        Self { waiting, running: Some(running), ..Self::default() }
    }

    /// The delayed jobs that could start on a worker just as it is released.
    pub fn due_soon(&self) -> u64 {
        self.delayed.saturating_sub(self.due_later)
    }

    pub fn is_quiet(&self) -> bool {
        (self.waiting == 0 || self.paused)
            && self.running.unwrap_or(0) == 0
            && self.due_soon() == 0
            && self.may_be_busy.is_none()
            && self.partial.is_none()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OldestAge {
    /// Of the oldest waiting message.
    Exact(Duration),
    /// Of the oldest message, which may be a running one.
    AtMost(Duration),
}

impl OldestAge {
    /// An age that is only a bound comes from a metric, which may be this old.
    pub(crate) const DELAY: Duration = Duration::from_secs(240);
}

#[derive(Debug, Clone, Default, PartialEq)]
pub enum Sampling {
    #[default]
    NotAsked,
    /// Why no messages were read, as in "it has a redrive policy".
    Skipped(String),
    Messages(Vec<Sample>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Sample {
    pub sent: Timestamp,
    pub body: String,
}

/// Messages sent and deleted in the minute from `start`. Retries are counted too, so these are rough.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct MinuteRates {
    pub start: Timestamp,
    pub sent: f64,
    pub deleted: f64,
}

/// Readings that cost more than the counts, and so are taken only when the decision will use them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct QueueExtras {
    /// While jobs wait.
    pub age: bool,
    /// While jobs only run.
    pub running_age: bool,
    pub rates: bool,
    /// The user has allowed messages to be received.
    pub sample: bool,
}
