//! What a queue and a fleet must do to be steered.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use headcount_core::spec::Pool;
use headcount_core::{Control, Failure, FleetReading, QueueExtras, QueueReading, WorkerId};

use crate::{Advice, AuditEntry, Framework};

/// Where jobs wait. The engine puts a time limit on every call.
#[async_trait]
pub trait Queue: Send + Sync {
    /// Counts the jobs without disturbing them. A count that cannot be had is an error, never zero. An extra that
    /// cannot be had is left out.
    async fn read(&self, extras: QueueExtras) -> Result<QueueReading, Failure>;

    /// The framework of its workers, where that can be asked through the same server.
    fn framework(&self) -> Option<Arc<dyn Framework>> {
        None
    }

    /// What will go wrong, for `headcount check`. It changes nothing.
    async fn inspect(&self, _pool: &Pool) -> Vec<Advice> {
        Vec::new()
    }
}

/// What can be resized. The engine puts a time limit on every call, and calls only what the fleet's reading offers.
#[async_trait]
pub trait Fleet: Send + Sync {
    async fn observe(&self, extras: FleetExtras) -> Result<FleetReading, Failure>;

    /// Sets the desired size. After `Refused` a smaller step is tried, so a refusal that will pass is `NotYet`.
    async fn resize(&self, to: u32) -> Result<(), Failure>;

    /// Ends one worker, in a fleet whose victims are `Named` or `Last`. With `shrink` the desired size falls by one,
    /// and without it the size stays. This is not safe to repeat, so make one attempt only.
    async fn release(&self, _worker: &str, _shrink: bool) -> Result<(), Failure> {
        Err(Failure::refused("this fleet cannot end a named worker"))
    }

    /// How many calls of [`Fleet::release`] may be in flight at once.
    fn parallel_releases(&self) -> usize {
        1
    }

    /// Of so many workers that are to go, how many to pass to one [`Fleet::release_batch`]. With 1 it is not called.
    fn release_batch_size(&self, _workers: usize) -> usize {
        1
    }

    /// As [`Fleet::release`], for several workers. A failure is `Uncertain` unless nothing at all was changed.
    async fn release_batch(&self, _workers: &[WorkerId], _shrink: bool) -> Result<(), Failure> {
        Err(Failure::refused("this fleet ends its workers one at a time"))
    }

    /// Sets scale-in protection. A worker that has gone since the reading is no failure.
    async fn protect(&self, _workers: &[WorkerId], _on: bool) -> Result<(), Failure> {
        Err(Failure::refused("this fleet has no scale-in protection"))
    }

    async fn configure(&self, _control: &Control) -> Result<(), Failure> {
        Err(Failure::refused("this fleet has no such setting"))
    }

    /// Keeps the drain hook waiting for a `Leaving` worker.
    async fn extend_leave(&self, _worker: &str) -> Result<(), Failure> {
        Err(Failure::refused("this fleet has no drain hook"))
    }

    /// Lets a `Leaving` worker terminate. One that already has is no failure.
    async fn finish_leave(&self, _worker: &str) -> Result<(), Failure> {
        Err(Failure::refused("this fleet has no drain hook"))
    }

    /// The highest CPU use of the last few minutes, from 0 to 100, for those of the workers that have a figure.
    async fn cpu(&self, _workers: &[WorkerId]) -> Result<BTreeMap<WorkerId, f64>, Failure> {
        Ok(BTreeMap::new())
    }

    /// What will go wrong, for `headcount check`. It changes nothing.
    async fn inspect(&self, _pool: &Pool) -> Vec<Advice> {
        Vec::new()
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct FleetExtras {
    /// A node group selects by workers' labels, so they must be fresh.
    pub labels: bool,
    /// A framework's processes must be found on the workers, by their `host_names` and `process_ids`.
    pub hosts: bool,
    /// The workers are trusted to finish their jobs within the `grace_period`, and are `Out` while they do.
    pub grace_period: bool,
}

/// Where a pool's audit entries go.
#[async_trait]
pub trait Audit: Send + Sync {
    async fn send(&self, entries: &[AuditEntry]) -> Result<(), Failure>;
}
