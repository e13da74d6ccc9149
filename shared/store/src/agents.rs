//! Agents' records in the store, as both the scaler and the agent read and write them.

use std::sync::Arc;
use std::time::Duration;

use headcount_protocol::time::after;
use headcount_protocol::{AgentRecord, Drain, Failure, Grant, Report, Swap};
use jiff::Timestamp;

use crate::{Format, Item, Store, get_one};

const FORMAT: Format = Format::AGENTS;
const TERMS: &str = "terms#";

/// Longer than any wait of the drain hook, so that only the records of workers that are gone expire.
const RECORD_KEPT: Duration = Duration::from_secs(7 * 86_400);

/// The key of a worker's record. `prefix` is the fleet reading's `agent_key_prefix`.
pub fn agent_key(pool: &str, prefix: Option<&str>, worker: &str) -> String {
    prefix.map_or_else(|| format!("{pool}/{worker}"), |prefix| format!("{prefix}{worker}"))
}

/// An agent updates its own record and reads its pool's terms, and needs no other access.
///
/// The terms are the item `terms#POOL`, in which the scaler tells all of a pool's agents which fleet it steers, and
/// whether they must wait for a grant.
#[derive(Clone)]
pub struct AgentBook(pub Arc<dyn Store>);

impl AgentBook {
    pub async fn read(&self, keys: &[String]) -> Result<Vec<AgentRecord>, Failure> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        self.0.get(keys).await?.iter().map(record).collect()
    }

    /// Writes the agent's report, and returns its record.
    pub async fn report(&self, key: &str, report: &Report) -> Result<AgentRecord, Failure> {
        let update = FORMAT.update().set("report", Some(report)).expiring(after(report.at, RECORD_KEPT));
        record(&update.write(&*self.0, key).await?.item)
    }

    /// Makes the record that of a worker which has yet to come up.
    pub async fn forget_report(&self, key: &str) -> Result<(), Failure> {
        FORMAT.update().set::<Report>("report", None).write(&*self.0, key).await.map(drop)
    }

    /// Returns whether the swap was won, and the record as it is now.
    pub async fn swap(&self, key: &str, swap: Swap) -> Result<(bool, AgentRecord), Failure> {
        let update = FORMAT.update().expect("drain", swap.from.as_ref()).set("drain", swap.to.as_ref());
        let updated = update.write(&*self.0, key).await?;
        Ok((updated.applied, record(&updated.item)?))
    }

    /// Commits a drain of a worker whose agent has never reported, unless it now has.
    pub async fn commit_unreported(&self, key: &str, drain: Drain) -> Result<bool, Failure> {
        let update = FORMAT.update().expect::<Report>("report", None).set("drain", Some(&drain));
        let updated = update.expiring(after(drain.at, RECORD_KEPT)).write(&*self.0, key).await?;
        Ok(updated.applied)
    }

    /// `None` takes the grant away.
    pub async fn grant(&self, key: &str, grant: Option<&Grant>, now: Timestamp) -> Result<(), Failure> {
        FORMAT.update().set("grant", grant).expiring(after(now, RECORD_KEPT)).write(&*self.0, key).await.map(drop)
    }

    /// Whether the pool's agents must wait for a grant. `None` if no scaler steers a pool of this name.
    pub async fn needs_grant(&self, pool: &str) -> Result<Option<bool>, Failure> {
        FORMAT.field(&get_one(&*self.0, &terms_key(pool)).await?, "needs_grant")
    }

    /// The identity of the fleet that a scaler last steered under this pool's name.
    pub async fn fleet(&self, pool: &str) -> Result<Option<String>, Failure> {
        FORMAT.field(&get_one(&*self.0, &terms_key(pool)).await?, "fleet")
    }

    /// `fleet` is the identity of the fleet.
    pub async fn publish_terms(&self, pool: &str, fleet: &str, needs_grant: bool) -> Result<(), Failure> {
        let update = FORMAT.update().set("needs_grant", Some(&needs_grant));
        update.set("fleet", Some(&fleet)).write(&*self.0, &terms_key(pool)).await.map(drop)
    }

    /// Leaves the terms alone if the pool's name has passed to another fleet.
    pub async fn withdraw_terms(&self, pool: &str, fleet: &str) -> Result<(), Failure> {
        let update = FORMAT.update().expect("fleet", Some(&fleet)).set::<bool>("needs_grant", None);
        update.write(&*self.0, &terms_key(pool)).await.map(drop)
    }
}

fn terms_key(pool: &str) -> String {
    format!("{TERMS}{pool}")
}

/// Whether it is the key of a pool's terms.
pub fn is_terms_key(key: &str) -> bool {
    key.starts_with(TERMS)
}

fn record(item: &Item) -> Result<AgentRecord, Failure> {
    Ok(AgentRecord {
        report: FORMAT.field(item, "report")?,
        drain: FORMAT.field(item, "drain")?,
        grant: FORMAT.field(item, "grant")?,
    })
}
