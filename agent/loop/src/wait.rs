//! How long a job waited for a worker: from when it could first be taken, which may be long after it was sent.

use std::time::Duration;

use headcount_protocol::time::since;
use jiff::Timestamp;

/// What is known of a message as its job starts.
#[derive(Debug, Clone, Copy, Default)]
pub struct Delivery {
    pub sent: Option<Timestamp>,
    /// Counting this one.
    pub receives: u32,
    /// The queue's `DelaySeconds`.
    pub delay: Duration,
    /// How long ago the queue last had nothing to give. SQS does not tell a message's own delay, nor how long its FIFO
    /// group held it back, and this bounds both.
    pub empty_ago: Option<Duration>,
}

impl Delivery {
    /// `None` where it cannot be known. So it is for a retry, as nothing says when the message came back.
    pub fn wait(self, now: Timestamp) -> Option<Duration> {
        let sent = self.sent.filter(|_| self.receives <= 1)?;
        let since_due = since(sent, now).saturating_sub(self.delay);
        Some(since_due.min(self.empty_ago.unwrap_or(Duration::MAX)))
    }
}
