//! The engine, and the pools that it is given.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{StreamExt, stream};
use headcount_core::spec::Pool;
use headcount_core::{Failure, Workers};
use headcount_store::{Item, MemoryStore, Store, Update, Updated};

use crate::owner::Naming;
use crate::{Audit, Clock, Fleet, PoolReport, Queue, SystemClock, timed};

/// How many groups are worked on at once, which bounds the memory and the open connections.
pub const GROUPS_AT_ONCE: usize = 200;

/// A pool with its back ends connected.
#[derive(Clone)]
pub struct Connected {
    pub pool: Pool,
    /// In the order of the pool's `queues`.
    pub queues: Vec<Arc<dyn Queue>>,
    pub fleet: Arc<dyn Fleet>,
    pub audit: Option<Arc<dyn Audit>>,
}

/// Pools that tick together: all those of one budget, or a single pool with none.
#[derive(Clone)]
pub struct Group {
    /// Its name and its most workers.
    pub budget: Option<(String, Workers)>,
    pub pools: Vec<Connected>,
}

pub struct Engine {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) naming: Naming,
    /// Where a dry run keeps its memory, so as to write nothing.
    pub(crate) scratch: Option<Arc<dyn Store>>,
    groups: Vec<Group>,
}

impl Engine {
    /// `budgets` are those that the pools name. `store_identity` says where the store is, and goes into the name by
    /// which the fleets know their owner.
    pub fn new(
        pools: Vec<Connected>,
        budgets: &BTreeMap<String, Workers>,
        store: Arc<dyn Store>,
        store_identity: &str,
    ) -> Self {
        let (mut groups, mut budgeted) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for connected in pools {
            match connected.pool.budget.as_ref().and_then(|name| budgets.get_key_value(name)) {
                Some((name, budget)) => budgeted.entry((name.clone(), *budget)).or_default().push(connected),
                None => groups.push(Group { budget: None, pools: vec![connected] }),
            }
        }
        groups.extend(budgeted.into_iter().map(|(budget, pools)| Group { budget: Some(budget), pools }));
        Self {
            store: Arc::new(Timed(store)),
            clock: Arc::new(SystemClock),
            naming: Naming::Daemon { state: store_identity.to_owned() },
            scratch: None,
            groups,
        }
    }

    pub fn with_clock(self, clock: Arc<dyn Clock>) -> Self {
        Self { clock, ..self }
    }

    /// Names who steers the fleets. A fleet that bears another owner's mark is left alone.
    pub fn with_owner(self, owner: &str) -> Self {
        Self { naming: Naming::Given(owner.into()), ..self }
    }

    /// Decides and reports, but changes no fleet and writes no state.
    pub fn dry_run(self) -> Self {
        Self { scratch: Some(Arc::new(MemoryStore::default())), ..self }
    }

    pub fn store(&self) -> Arc<dyn Store> {
        Arc::clone(&self.store)
    }

    pub fn clock(&self) -> &dyn Clock {
        &*self.clock
    }

    /// Each can tick at its own pace, as under a [`Scheduler`](crate::Scheduler).
    pub fn groups(&self) -> &[Group] {
        &self.groups
    }

    pub fn pools(&self) -> impl Iterator<Item = &Connected> {
        self.groups.iter().flat_map(|group| &group.pools)
    }

    /// One tick of every pool, side by side. The reports are in order of name.
    pub async fn tick(&self) -> Vec<PoolReport> {
        let ticks = stream::iter(0..self.groups.len()).map(|index| self.tick_group(&self.groups[index]));
        let mut reports = ticks.buffer_unordered(GROUPS_AT_ONCE).concat().await;
        reports.sort_by(|a, b| a.pool.cmp(&b.pool));
        reports
    }
}

struct Timed(Arc<dyn Store>);

#[async_trait::async_trait]
impl Store for Timed {
    async fn get(&self, keys: &[String]) -> Result<Vec<Item>, Failure> {
        timed(self.0.get(keys)).await
    }

    async fn update(&self, key: &str, update: &Update) -> Result<Updated, Failure> {
        timed(self.0.update(key, update)).await
    }

    async fn delete(&self, key: &str) -> Result<(), Failure> {
        timed(self.0.delete(key)).await
    }
}
