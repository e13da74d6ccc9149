//! A pool's item in the store: its lease, its memory and its pause.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use headcount_core::spec::Pool;
use headcount_core::time::after;
use headcount_core::{Failure, Memory, Pause, WorkerId};
use headcount_protocol::Tally;
use headcount_store::{Format, Item, Store, Update, get_one};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::framework::FrameworkMemory;
use crate::{Decision, FeedMemory, migrate};

/// It is that of the `state` field, so only a write of that field marks the item.
const FORMAT: Format = Format::state(2);
/// Shorter than the stack's minute, so that a run that died does not cost the next one its turn.
pub(crate) const LEASE_TIME: Duration = Duration::from_secs(50);

/// What the lease's holder keeps from one tick to the next.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PoolState {
    pub memory: Memory,
    /// The last tick in which the pool was read and its actions succeeded.
    pub heartbeat: Option<Timestamp>,
    #[serde(deserialize_with = "crate::lenient::or_default")]
    pub last: Option<Decision>,
    pub(crate) history_at: Option<Timestamp>,
    pub(crate) published: Option<Terms>,
    /// Workers that have an agent's record, each with the time at which it left the fleet.
    pub(crate) recorded: BTreeMap<WorkerId, Option<i64>>,
    /// The work of agents whose records have been deleted.
    pub(crate) retired: Tally,
    #[serde(skip_serializing_if = "FrameworkMemory::is_empty")]
    pub(crate) framework: FrameworkMemory,
    /// The name with which a daemon has marked the fleet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) owner: Option<String>,
}

/// What the pool's agents were last told.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Terms {
    pub pool: String,
    pub needs_grant: bool,
}

/// All that a pool's item holds.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Stored {
    pub state: PoolState,
    pub pause: Option<Pause>,
    /// The publisher's own memory.
    pub feed: Option<FeedMemory>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Lease {
    holder: u64,
    until: Timestamp,
}

impl Lease {
    /// A lease that ends too far ahead was written by a wrong clock, and must not lock the pool until then.
    fn holds_at(&self, now: Timestamp) -> bool {
        now < self.until && self.until < after(now, 4 * LEASE_TIME)
    }
}

#[derive(Clone)]
pub struct PoolBook {
    store: Arc<dyn Store>,
    key: String,
}

impl PoolBook {
    /// The key is the fleet's, so a renamed pool keeps its memory and a pool pointed at another fleet starts afresh.
    pub fn new(store: Arc<dyn Store>, pool: &Pool) -> Self {
        Self { store, key: format!("pool#{}", pool.fleet.identity) }
    }

    pub(crate) fn of_budget(store: Arc<dyn Store>, budget: &str) -> Self {
        Self { store, key: format!("budget#{budget}") }
    }

    pub async fn read(&self) -> Result<Stored, Failure> {
        stored(&get_one(&*self.store, &self.key).await?)
    }

    pub async fn set_pause(&self, pause: Option<Pause>) -> Result<(), Failure> {
        self.read().await?;
        Update::default().set("pause", pause.as_ref()).write(&*self.store, &self.key).await.map(drop)
    }

    /// Stores the publisher's memory, unless another publisher has run since `seen` was read. If it asks for workers,
    /// no tick may have run or be running either, as that tick would not have kept room for them.
    pub async fn set_feed(
        &self,
        seen: &Stored,
        feed: &FeedMemory,
        asks: bool,
        now: Timestamp,
    ) -> Result<bool, Failure> {
        let item = get_one(&*self.store, &self.key).await?;
        let present = stored(&item)?;
        let ticking = FORMAT.field::<Lease>(&item, "lease")?.is_some_and(|lease| lease.holds_at(now));
        if present.feed != seen.feed || asks && (ticking || present.state != seen.state) {
            return Ok(false);
        }
        let unchanged: &[&str] = if asks { &["feed", "lease", "state"] } else { &["feed"] };
        let expect = unchanged.iter().map(|&name| (name.to_owned(), item.get(name).cloned())).collect();
        Ok(Update { expect, ..Update::default() }.set("feed", Some(feed)).write(&*self.store, &self.key).await?.applied)
    }

    /// Tells the tick in progress, if there is one, from any other.
    pub async fn lease_holder(&self, now: Timestamp) -> Result<Option<u64>, Failure> {
        let lease: Option<Lease> = FORMAT.field(&get_one(&*self.store, &self.key).await?, "lease")?;
        Ok(lease.filter(|lease| lease.holds_at(now)).map(|lease| lease.holder))
    }

    /// `None` if another run holds the lease.
    pub(crate) async fn lease(&self, holder: u64, now: Timestamp) -> Result<Option<(Lease, Stored)>, Failure> {
        let lease = Lease { holder, until: after(now, LEASE_TIME) };
        let take = |from: Option<&Lease>| Update::default().expect("lease", from).set("lease", Some(&lease));
        let mut updated = take(None).write(&*self.store, &self.key).await?;
        if !updated.applied {
            let held: Option<Lease> = FORMAT.field(&updated.item, "lease")?;
            if held.as_ref().is_some_and(|held| held.holds_at(now)) {
                return Ok(None);
            }
            updated = take(held.as_ref()).write(&*self.store, &self.key).await?;
        }
        if !updated.applied {
            return Ok(None);
        }
        let stored = stored(&updated.item);
        if stored.is_err() {
            // Or the next run would blame the lease, and not the state.
            Update::default()
                .expect("lease", Some(&lease))
                .set::<Lease>("lease", None)
                .write(&*self.store, &self.key)
                .await?;
        }
        Ok(Some((lease, stored?)))
    }

    /// Saves the state, if the lease is still ours.
    pub(crate) async fn save(&self, lease: &Lease, state: &PoolState, keep_lease: bool) -> Result<(), Failure> {
        let update = FORMAT.update().expect("lease", Some(lease)).set("state", Some(state));
        let updated = update.set("lease", keep_lease.then_some(lease)).write(&*self.store, &self.key).await?;
        if updated.applied { Ok(()) } else { Err(Failure::refused("another run took the lease, as this one was slow")) }
    }

    pub(crate) async fn delete(&self) -> Result<(), Failure> {
        self.store.delete(&self.key).await
    }
}

fn stored(item: &Item) -> Result<Stored, Failure> {
    Ok(Stored {
        state: state(item)?.unwrap_or_default(),
        pause: FORMAT.field(item, "pause")?,
        feed: FORMAT.field(item, "feed")?,
    })
}

fn state(item: &Item) -> Result<Option<PoolState>, Failure> {
    if FORMAT.version_of(item)? != Some(1) {
        return FORMAT.field(item, "state");
    }
    let Some(mut state) = FORMAT.field::<Value>(item, "state")? else { return Ok(None) };
    migrate::from_format_1(&mut state);
    FORMAT.field(&Item::from([("state".to_owned(), state.to_string())]), "state")
}
