//! Past decisions, for `explain`. One is kept when it acts, when its kinds of reason change, and every half hour.

use std::mem::discriminant;
use std::sync::Arc;
use std::time::Duration;

use headcount_core::Failure;
use headcount_core::spec::Pool;
use headcount_core::time::{after, since};
use headcount_store::{Format, Store};
use jiff::Timestamp;

use crate::{Decision, PoolState};

const FORMAT: Format = Format::state(1);
pub const HISTORY_KEPT: Duration = Duration::from_secs(14 * 86_400);
const CHECKPOINT: Duration = Duration::from_secs(1800);
/// A checkpoint's age plus the longest interval, with a little to spare.
const LOOK_BACK_MINUTES: i64 = 95;

/// One item for each minute in which something was kept, so that a time is found without a scan.
#[derive(Clone)]
pub struct History {
    store: Arc<dyn Store>,
    fleet: String,
}

impl History {
    pub fn new(store: Arc<dyn Store>, pool: &Pool) -> Self {
        Self { store, fleet: pool.fleet.identity.clone() }
    }

    /// The decisions kept in the 95 minutes up to `time`, oldest first. The last is the one that was in force.
    pub async fn up_to(&self, time: Timestamp) -> Result<Vec<Decision>, Failure> {
        let keys: Vec<String> =
            (minute(time) - LOOK_BACK_MINUTES..=minute(time)).map(|minute| self.key(minute)).collect();
        let mut decisions = Vec::new();
        for item in self.store.get(&keys).await? {
            for name in item.keys().filter(|name| name.starts_with("at")) {
                decisions.extend(FORMAT.field::<Decision>(&item, name)?.filter(|decision| decision.at <= time));
            }
        }
        Ok(decisions)
    }

    pub(crate) fn is_due(state: &PoolState, decision: &Decision) -> bool {
        let kinds = |decision: &Decision| decision.reasons.iter().map(discriminant).collect::<Vec<_>>();
        !decision.outcomes.is_empty()
            || state.history_at.is_none_or(|at| at > decision.at || since(at, decision.at) >= CHECKPOINT)
            || state.last.as_ref().is_none_or(|last| !last.outcomes.is_empty() || kinds(last) != kinds(decision))
    }

    pub(crate) async fn keep(&self, decision: &Decision) -> Result<(), Failure> {
        let name = format!("at{:05}", decision.at.as_millisecond().rem_euclid(60_000));
        let update = FORMAT.update().set(&name, Some(decision)).expiring(after(decision.at, HISTORY_KEPT));
        update.write(&*self.store, &self.key(minute(decision.at))).await.map(drop)
    }

    fn key(&self, minute: i64) -> String {
        format!("history#{}#{minute}", self.fleet)
    }
}

fn minute(time: Timestamp) -> i64 {
    time.as_second().div_euclid(60)
}
