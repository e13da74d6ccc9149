//! The name by which a fleet knows who steers it.

use std::hash::Hasher;
use std::sync::Arc;

use fnv::FnvHasher;
use headcount_core::spec::Pool;
use headcount_core::{DAEMON, FleetReading};

use crate::PoolState;

pub(crate) enum Naming {
    /// A stack's id, for all its pools.
    Given(Arc<str>),
    /// A daemon's pools each have their own name. This says where its state is.
    Daemon { state: String },
}

impl Naming {
    /// A daemon's name is kept in the pool's state, so that it outlasts any change of the settings. It is made from the
    /// settings, so that a daemon that loses its state, as on a disk that does not last, finds the fleet its own.
    pub fn of(&self, pool: &Pool, fleet: Option<&FleetReading>, state: &mut PoolState) -> Arc<str> {
        let place = match self {
            Self::Given(name) => return Arc::clone(name),
            Self::Daemon { state } => state,
        };
        if let Some(name) = &state.owner {
            return name.as_str().into();
        }
        // Format 1 kept no name: every daemon used this one, and only its record of the adoption shows whose it is.
        let has_bare_name = fleet.and_then(|fleet| fleet.owner.name()) == Some(DAEMON);
        let name = if has_bare_name && state.memory.steer.adoption.is_some() {
            DAEMON.to_owned()
        } else {
            derive(pool, place)
        };
        if fleet.is_some_and(|fleet| fleet.other_owner(&name).is_none()) {
            state.owner = Some(name.clone());
        }
        name.into()
    }
}

fn derive(pool: &Pool, place: &str) -> String {
    let queues = pool.queues.iter().map(|queue| queue.identity.clone());
    let parts: Vec<String> = [place.to_owned(), pool.fleet.identity.clone()].into_iter().chain(queues).collect();
    let mut hasher = FnvHasher::default();
    hasher.write(parts.join("\n").as_bytes());
    format!("{DAEMON}-{:016x}", hasher.finish())
}
