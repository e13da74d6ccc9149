//! What passes between the agent and the work that it drives.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use headcount_protocol::{Allowance, Grant, Tally};
use jiff::Timestamp;

use crate::link::{HEARTBEAT, Link};

#[async_trait]
pub trait Work: Send {
    /// Starts and stops what the orders call for, without waiting. Called after every event. An error ends the agent.
    fn steer(&mut self, orders: &Orders) -> anyhow::Result<()>;

    /// Waits until there is cause to steer again. It loses nothing when it is cancelled.
    async fn progress(&mut self);

    /// Whether a job is running, or one could still begin without new orders.
    fn holds_work(&self) -> bool;

    /// Whether an agent that was told to stop may now exit.
    fn may_exit(&self) -> bool {
        !self.holds_work()
    }

    /// Whether the worker's program is still on its way to its first poll, which is part of the boot.
    fn is_loading(&self) -> bool {
        false
    }

    /// How long it has had no job, if it can tell.
    fn idle_for(&self) -> Option<Duration>;

    fn status(&self) -> Status;
}

/// The work's part of a [`Report`](headcount_protocol::Report).
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Status {
    pub slots: u32,
    pub busy: Option<u32>,
    pub job_starts: Vec<Timestamp>,
    pub in_use: BTreeMap<Arc<str>, u32>,
    /// Why it cannot take jobs although it would. It is stored and shown, so it holds no secret.
    pub trouble: Option<String>,
    /// Since this agent started.
    pub tally: Tally,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Intake {
    /// The worker's record or the pool's terms have yet to be read.
    Undecided,
    Open,
    /// The scaler wants the worker, and will wait for its jobs.
    Draining,
    /// The agent or its machine is on its way out.
    Stopping,
}

pub struct Orders<'a> {
    pub intake: Intake,
    /// The machine is about to go: end the running jobs and hand them back.
    pub evacuate: bool,
    /// The agent or its machine is going, and may not wait for long jobs.
    pub hurry: bool,
    pub now: Timestamp,
    pub(crate) link: Option<&'a Link>,
}

pub(crate) const UNRESTRICTED: Allowance = Allowance { lane: None, share: u32::MAX, limit: u32::MAX };

impl Orders<'_> {
    /// What the queue with this name is allowed, `ahead` from now.
    pub fn allowance(&self, queue: &str, ahead: Duration) -> Allowance {
        self.link.map_or(UNRESTRICTED, |link| link.allowance(queue, self.now, ahead))
    }

    /// `None` in a pool that needs none, and until the first has come.
    pub fn grant(&self) -> Option<&Grant> {
        self.link?.grant()
    }

    /// Whether the last agent on this worker went while a job may have been running.
    pub(crate) fn inherits_jobs(&self) -> bool {
        self.link.is_some_and(Link::inherits_jobs)
    }

    /// A long poll of this length ends just after the next heartbeat, which is when a drain would be seen. So an idle
    /// worker confirms within a second or so, and yet no poll is ever abandoned.
    pub fn long_poll(&self) -> Duration {
        const REPLY: Duration = Duration::from_millis(250);
        let until_seen = self.link.map_or(HEARTBEAT, |link| link.until_heartbeat() + REPLY);
        Duration::from_secs(until_seen.as_secs_f64().ceil() as u64)
    }
}
