//! The handshake for a worker that reads its queue itself.

mod lock;
mod service;
mod wrapped;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;

pub use self::lock::{LockFile, ask};
pub use self::service::Service;
pub use self::wrapped::Wrapped;
use crate::{Intake, Orders, Status, Work};

const CHECK_EVERY: Duration = Duration::from_millis(200);

/// A worker's intake. Each call takes one step without waiting, and is repeated for as long as it is wanted.
///
/// A closed intake must stay closed if the guard dies, since the scaler may by then hold its confirmation.
pub trait Valve: Send {
    fn open(&mut self) -> Result<()>;

    /// Returns whether the worker has no job and can begin none.
    fn close(&mut self) -> Result<bool>;
}

pub struct Guard {
    valve: Box<dyn Valve>,
    /// The names of the queues that the worker reads.
    queues: Vec<String>,
    slots: u32,
    lanes: BTreeSet<Arc<str>>,
    /// False at first: an earlier guard may have left the worker running.
    closed: bool,
    held_back: bool,
}

impl Guard {
    pub fn new(valve: Box<dyn Valve>, mut queues: Vec<String>, slots: u32) -> Self {
        if queues.is_empty() {
            // No grant lists this name, so a worker that names no queue runs only in a pool that needs none.
            queues.push(String::new());
        }
        Self { valve, queues, slots, lanes: BTreeSet::new(), closed: false, held_back: false }
    }

    /// The guard cannot run part of a worker, so every queue must be open to all its slots.
    fn is_allowed(&mut self, orders: &Orders) -> bool {
        let allowances = self.queues.iter().map(|queue| orders.allowance(queue, Duration::ZERO));
        self.lanes.extend(allowances.clone().filter_map(|allowance| allowance.lane));
        let allowed = allowances.into_iter().all(|allowance| allowance.limit >= self.slots);
        let held_back = orders.intake == Intake::Open && !allowed;
        if held_back && !self.held_back {
            tracing::info!("the worker is held back until the pool grants all its --slots on each --queue");
        }
        self.held_back = held_back;
        allowed
    }
}

#[async_trait]
impl Work for Guard {
    fn steer(&mut self, orders: &Orders) -> Result<()> {
        let allowed = self.is_allowed(orders);
        match orders.intake {
            Intake::Undecided => {}
            Intake::Open if allowed => {
                self.closed = false;
                self.valve.open()?;
            }
            _ => self.closed = self.valve.close()?,
        }
        Ok(())
    }

    async fn progress(&mut self) {
        tokio::time::sleep(CHECK_EVERY).await;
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
            ..Status::default()
        }
    }
}
