//! The cap on what idle spare slots may cost.

use serde::{Deserialize, Serialize};

use super::reserve::Reserve;
use crate::estimate::Traffic;
use crate::model::ewma::{Ewma, decay};

/// Unspent credit lasts about this many seconds, and is spent no faster than over this many.
const MEMORY: f64 = 604_800.0;
const SPENT_OVER: f64 = 3600.0;

/// The idle time that spare slots may still cost. Work earns it, and spares spend it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct SpareCredit(Ewma);

impl SpareCredit {
    /// Returns as much of the reserve as the credit covers.
    pub fn spend(&mut self, reserve: Reserve, spare_cap: f64, traffic: &Traffic) -> Reserve {
        let Traffic { timing, slots, flow, .. } = traffic;
        let jobs = slots.busy() + flow.waiting;
        // A new pool has earned nothing yet, so it may borrow for one spare slot for each unit of the cap.
        let most = jobs + (self.0.get() / SPENT_OVER + spare_cap).max(0.0).floor();
        let reserve = Reserve { need: reserve.need.min(most), keep: reserve.keep.min(most) };
        let spare = (reserve.keep.min(slots.all()) - jobs).max(0.0);
        let earned = (spare_cap * slots.busy() - spare) * timing.elapsed.min(SPENT_OVER / 10.0);
        self.0.update(decay(timing.elapsed, MEMORY), earned);
        reserve
    }
}
