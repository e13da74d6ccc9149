//! Tells an agent, from the record that it last saw, whether it may take a job and which swap to try.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::{AgentRecord, CAP_EXPIRY, DRAIN_EXPIRY, Drain, Grant, Phase, Swap};

/// What the agent may do for one queue just now.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Allowance {
    /// Queues of one lane draw on the same numbers. `None` when there are no grants.
    pub lane: Option<Arc<str>>,
    pub share: u32,
    pub limit: u32,
}

/// What the agent knows of its own work when it consults the [`Gate`].
#[derive(Debug, Clone, Copy, Default)]
pub struct Holding {
    /// A job is running, or a poll in progress could still bring one.
    pub work: bool,
    pub exempt: bool,
    /// It has been idle for its set time.
    pub wants_to_retire: bool,
}

/// The agent's side of the handshake. It is closed until it has seen the record.
///
/// `uptime` is any clock of the agent's that never steps back. Calls to the store must not overlap, so that records
/// are seen in the order in which they were written.
#[derive(Debug, Clone, Default)]
pub struct Gate {
    /// The uptime at which it last saw the record.
    seen_at: Option<Duration>,
    drain: Option<Drain>,
    drain_seen_at: Duration,
    grant: Option<Grant>,
    /// What the pool's terms say. `None` until they have been read.
    needs_grant: Option<bool>,
}

impl Gate {
    /// Takes in the record as the store returned it, from a report or from a swap that was won or lost.
    pub fn saw(&mut self, record: &AgentRecord, uptime: Duration) {
        if record.drain.map(|drain| drain.at) != self.drain.map(|drain| drain.at) {
            self.drain_seen_at = uptime;
        }
        if record.grant.is_some() {
            // Should the grant be taken away, the pool's terms must be read again.
            self.needs_grant = None;
        }
        self.seen_at = Some(uptime);
        self.drain = record.drain;
        self.grant.clone_from(&record.grant);
    }

    /// Whether to read the pool's terms and pass them to [`Gate::saw_terms`].
    pub fn needs_terms(&self) -> bool {
        self.grant.is_none() && self.needs_grant != Some(false)
    }

    pub fn saw_terms(&mut self, needs_grant: bool) {
        self.needs_grant = Some(needs_grant);
    }

    /// Whether a poll or a job may begin.
    pub fn is_open(&self) -> bool {
        self.seen_at.is_some() && self.drain.is_none()
    }

    pub fn drain(&self) -> Option<Drain> {
        self.drain
    }

    pub fn grant(&self) -> Option<&Grant> {
        self.grant.as_ref()
    }

    /// For [`Report::grant`]. Report it only together with slot counts taken after the gate saw that grant.
    pub fn grant_serial(&self) -> u64 {
        self.grant.as_ref().map_or(0, |grant| grant.serial)
    }

    /// What grants allow for the queue with this name. A drain does not change it: see [`Gate::is_open`].
    pub fn allowance(&self, queue: &str, now: Timestamp, uptime: Duration) -> Allowance {
        let Some(grant) = &self.grant else {
            let slots = if self.needs_grant == Some(false) { u32::MAX } else { 0 };
            return Allowance { lane: None, share: slots, limit: slots };
        };
        let Some(lane) = grant.lane_of(queue) else {
            return Allowance { lane: None, share: 0, limit: 0 };
        };
        let out_of_touch = self.seen_at.is_none_or(|seen| uptime.saturating_sub(seen) > CAP_EXPIRY);
        let cap_has_expired = lane.reserved.is_some() && out_of_touch;
        let period_is_over = lane.until.is_some_and(|until| now >= until);
        let limit = if cap_has_expired || period_is_over { 0 } else { lane.limit };
        Allowance { lane: Some(Arc::clone(&lane.name)), share: lane.share.min(limit), limit }
    }

    /// The swap to try next, if any.
    pub fn next_swap(&self, holding: Holding, now: Timestamp, uptime: Duration) -> Option<Swap> {
        let Some(drain) = self.drain else {
            // Never straight to `confirmed`: a write that timed out may land after work has resumed.
            let offer = Drain { volunteer: true, ..Drain::asked(now) };
            let volunteers = self.is_open() && holding.wants_to_retire && !holding.exempt;
            return volunteers.then_some(Swap { from: None, to: Some(offer) });
        };
        if drain.is_committed() {
            return None;
        }
        let has_expired = uptime.saturating_sub(self.drain_seen_at) > DRAIN_EXPIRY;
        if holding.exempt || has_expired {
            return Some(Swap { from: Some(drain), to: None });
        }
        let confirmed = Drain { phase: Phase::Confirmed, ..drain };
        let confirms = drain.phase == Phase::Asked && !holding.work;
        confirms.then_some(Swap { from: Some(drain), to: Some(confirmed) })
    }
}
