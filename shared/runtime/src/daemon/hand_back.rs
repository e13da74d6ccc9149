//! Fleets that a reload dropped, until each has been handed back.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::{StreamExt, stream};
use headcount_engine::{Connected, Engine};
use headcount_store::lock;
use tokio_util::sync::CancellationToken;

const RETRY: Duration = Duration::from_secs(5);
const AT_ONCE: usize = 16;

/// By the fleet's identity, so that the fleet of a renamed pool is not handed back.
#[derive(Clone, Default)]
pub(super) struct HandBacks(Arc<Mutex<BTreeMap<String, Connected>>>);

impl HandBacks {
    /// Adds the fleets that only `old` steers, and forgets those that `new` has taken up again.
    pub fn update(&self, old: &Engine, new: &Engine) {
        let mut pending = lock(&self.0);
        pending.extend(old.pools().map(|connected| (connected.pool.fleet.identity.clone(), connected.clone())));
        for connected in new.pools() {
            pending.remove(&connected.pool.fleet.identity);
        }
    }

    /// Tries each at least once, and again until none is left or `stop` is cancelled.
    pub async fn run(&self, engine: &Engine, stop: &CancellationToken) {
        loop {
            let fleets: Vec<String> = lock(&self.0).keys().cloned().collect();
            stream::iter(fleets).for_each_concurrent(AT_ONCE, |fleet| self.attempt(engine, fleet)).await;
            if lock(&self.0).is_empty() {
                return;
            }
            let waited = stop.run_until_cancelled(tokio::time::sleep(RETRY)).await;
            if waited.is_none() {
                return;
            }
        }
    }

    async fn attempt(&self, engine: &Engine, fleet: String) {
        let Some(connected) = lock(&self.0).get(&fleet).cloned() else { return };
        let pool = &connected.pool.name;
        match engine.leave(&connected).await {
            Ok(_) => {
                lock(&self.0).remove(&fleet);
                tracing::info!(pool, "{pool}: the fleet {fleet} has been handed back");
            }
            Err(failure) => tracing::warn!(pool, "{pool}: the fleet {fleet} is not handed back yet: {failure}"),
        }
    }

    pub fn warn_of_pending(&self) {
        for (fleet, Connected { pool, .. }) in lock(&self.0).iter() {
            let pool = &pool.name;
            tracing::warn!(
                pool,
                "{pool}: the fleet {fleet} was not handed back; run `headcount uninstall` with the old file"
            );
        }
    }
}
