//! The handshake for a worker that reads its queue itself.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use headcount_protocol::LaneGrant;
use jiff::Timestamp;
use tokio::time::Instant;

use crate::trouble::{Trouble, queues_of, unlisted};
use crate::{Intake, Orders, Status, Work};

pub const CHECK_INTERVAL: Duration = Duration::from_millis(200);
/// How long a worker runs on without its slots, where the next grant may well give them back: a stack's tick and a
/// heartbeat. With `CAP_EXPIRY` it is less than `SILENT_AFTER`, so the scaler counts those slots as held all the while.
const GRANT_GRACE: Duration = Duration::from_secs(80);

/// A worker's intake. Each call takes one step without waiting, and is repeated for as long as it is wanted.
///
/// A closed intake must stay closed if the guard dies, since the scaler may by then hold its confirmation.
pub trait Valve: Send {
    fn open(&mut self) -> Result<()>;

    /// Returns whether the worker has no job and can begin none.
    fn close(&mut self) -> Result<bool>;

    /// Whether it is certain that no earlier guard has left the worker running.
    fn starts_closed(&self) -> bool {
        false
    }

    /// Whether closing it begins a shutdown, which cannot be taken back.
    fn stops_the_worker(&self) -> bool {
        false
    }

    /// See [`Orders::hurry`].
    fn set_hurry(&mut self, _hurry: bool) {}
}

pub struct Guard {
    valve: Box<dyn Valve>,
    /// The names of the queues that the worker reads.
    queues: Vec<String>,
    slots: u32,
    lanes: BTreeSet<Arc<str>>,
    /// The worker is known to have no job, and to be unable to begin one.
    closed: bool,
    /// This guard has opened the valve, and has not begun to close it.
    opened: bool,
    /// Since when the worker has not been allowed all its slots.
    denied_since: Option<Instant>,
    /// The end of the period in which it last was.
    allowed_until: Option<Timestamp>,
    trouble: Trouble,
}

/// No grant lists this name, so a worker that names no queue runs only in a pool that needs none.
const UNNAMED: &str = "";

impl Guard {
    pub fn new(valve: Box<dyn Valve>, mut queues: Vec<String>, slots: u32) -> Self {
        if queues.is_empty() {
            queues.push(UNNAMED.to_owned());
        }
        Self {
            closed: valve.starts_closed(),
            valve,
            queues,
            slots,
            lanes: BTreeSet::new(),
            opened: false,
            denied_since: None,
            allowed_until: None,
            trouble: Trouble::default(),
        }
    }

    /// Takes one step toward an open or a closed valve.
    pub(crate) fn turn(&mut self, open: bool, orders: &Orders) -> Result<()> {
        self.valve.set_hurry(orders.hurry);
        self.opened = open;
        if open {
            self.closed = false;
            self.valve.open()?;
        } else {
            self.closed = self.valve.close()?;
        }
        Ok(())
    }

    /// The guard cannot run part of a worker, so every queue must be open to all its slots.
    pub(crate) fn may_run(&mut self, orders: &Orders) -> bool {
        if self.queues.iter().all(|queue| orders.allowance(queue, Duration::ZERO).limit >= self.slots) {
            self.denied_since = None;
            self.allowed_until = self.granted_lanes(orders).filter_map(|lane| lane.until).min();
            return true;
        }
        let denied_since = *self.denied_since.get_or_insert_with(|| {
            tracing::info!("the pool does not grant the worker all its --slots on each --queue");
            Instant::now()
        });
        let is_worth_waiting = self.opened && self.valve.stops_the_worker() && !self.is_shut_by_profile(orders);
        is_worth_waiting && denied_since.elapsed() < GRANT_GRACE
    }

    /// Whether a profile's hours or its limit for one worker forbid it. A first grant that has yet to come, or a part
    /// of a cluster cap, may change at the next tick.
    fn is_shut_by_profile(&self, orders: &Orders) -> bool {
        let is_over = |until: Option<Timestamp>| until.is_some_and(|until| orders.now >= until);
        let is_shut = |lane: &LaneGrant| is_over(lane.until) || (lane.reserved.is_none() && lane.limit < self.slots);
        is_over(self.allowed_until) || self.granted_lanes(orders).any(is_shut)
    }

    fn granted_lanes<'a>(&'a self, orders: &'a Orders) -> impl Iterator<Item = &'a LaneGrant> {
        self.queues.iter().filter_map(|queue| orders.grant()?.lane_of(queue))
    }

    /// What in the guard's own arguments keeps the worker from running.
    pub(crate) fn mistake(&self, queue: &str, orders: &Orders) -> Option<String> {
        if queue == UNNAMED {
            let listed = orders.grant().map(|grant| format!(" ({})", queues_of(grant)));
            let needs_grant = orders.intake == Intake::Open && orders.allowance(queue, Duration::ZERO).limit == 0;
            return (needs_grant || listed.is_some()).then(|| {
                format!(
                    "the pool has profiles or several queues{}, and the guard has no --queue; \
                     give it one for each queue that the worker reads",
                    listed.unwrap_or_default()
                )
            });
        }
        let grant = orders.grant()?;
        let Some(lane) = grant.lane_of(queue) else { return unlisted(queue, grant) };
        (lane.reserved.is_none() && (1..self.slots).contains(&lane.limit)).then(|| {
            format!(
                "--slots is {}, and the profile of queue {queue} allows a worker {}; \
                 run the worker with no more, or raise max_node_threads",
                self.slots, lane.limit
            )
        })
    }
}

#[async_trait]
impl Work for Guard {
    fn steer(&mut self, orders: &Orders) -> Result<()> {
        self.lanes.extend(self.queues.iter().filter_map(|queue| orders.allowance(queue, Duration::ZERO).lane));
        let mistake = self.queues.iter().find_map(|queue| self.mistake(queue, orders));
        self.trouble.set(mistake);
        if orders.intake == Intake::Undecided {
            return Ok(());
        }
        let open = orders.intake == Intake::Open && self.may_run(orders);
        self.turn(open, orders)
    }

    async fn progress(&mut self) {
        tokio::time::sleep(CHECK_INTERVAL).await;
    }

    fn holds_work(&self) -> bool {
        !self.closed
    }

    fn idle_for(&self) -> Option<Duration> {
        None
    }

    fn status(&self) -> Status {
        let in_use = if self.closed { 0 } else { self.slots };
        Status {
            slots: self.slots,
            busy: self.closed.then_some(0),
            in_use: self.lanes.iter().map(|lane| (Arc::clone(lane), in_use)).collect(),
            trouble: self.trouble.get(),
            ..Status::default()
        }
    }
}
