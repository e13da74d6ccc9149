//! Shares one budget of workers between pools.

use std::cmp::Reverse;

use super::fairness::{Claim, max_min};
use crate::model::Workers;
use crate::model::spec::Pool;

/// What one pool has and wants, as if there were no budget.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Bid {
    /// Workers that it may have: those seen, and those lately asked of its fleet.
    pub size: Workers,
    /// The workers that were seen. `None` if the pool could not be read, and `size` is the worst case.
    pub seen: Option<Workers>,
    pub min: Workers,
    pub wanted: Workers,
    pub weight: u32,
    pub priority: u32,
}

impl Bid {
    /// A pool that cannot be read keeps all that it may have.
    pub(crate) fn unknown(pool: &Pool, size: Workers) -> Self {
        Self { size, seen: None, min: size, wanted: size, weight: pool.weight, priority: pool.priority }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Share {
    /// What the pool may keep. Workers beyond it are drained.
    pub entitled: Workers,
    /// What it may grow to now. It is less than `entitled` while another pool has yet to give workers up.
    pub available: Workers,
}

pub fn share_out(budget: Workers, bids: &[Bid]) -> Vec<Share> {
    let mins: Vec<Workers> = bids.iter().map(|bid| bid.min).collect();
    let wanted: Vec<Workers> = bids.iter().map(|bid| bid.wanted).collect();
    let sizes: Vec<Workers> = bids.iter().map(|bid| bid.size).collect();

    let mut entitled = mins.clone();
    raise(&mut entitled, &wanted, budget, bids);
    // Nobody needs the rest, so a surplus may wait for its usual release.
    raise(&mut entitled, &sizes, budget, bids);

    let mut available = sizes.clone();
    raise(&mut available, &mins, budget, bids);
    raise(&mut available, &entitled, budget, bids);

    // A size that counts against the others may have no workers behind it, and is then no right to ask for them.
    let is_overdrawn = sizes.into_iter().sum::<Workers>() > budget;
    // A guess at one pool's size may stop the others' growth, and never takes their workers.
    let has_a_guess = bids.iter().any(|bid| bid.seen.is_none());
    let share = |index: usize| Share {
        entitled: entitled[index].max(bids[index].seen.filter(|_| has_a_guess).unwrap_or_default()),
        available: if is_overdrawn { Workers::ZERO } else { available[index].min(entitled[index]) },
    };
    (0..bids.len()).map(share).collect()
}

/// Hands out what is left of the budget, a priority at a time, toward each pool's goal.
fn raise(shares: &mut [Workers], goals: &[Workers], budget: Workers, bids: &[Bid]) {
    let mut left = budget - shares.iter().copied().sum();
    let mut order: Vec<usize> = (0..bids.len()).collect();
    order.sort_by_key(|&index| Reverse(bids[index].priority));
    for tier in order.chunk_by(|&a, &b| bids[a].priority == bids[b].priority) {
        let claim =
            |&index: &usize| Claim { floor: shares[index].0, demand: goals[index].0, weight: bids[index].weight };
        let claims: Vec<Claim> = tier.iter().map(claim).collect();
        let total = left + tier.iter().map(|&index| shares[index]).sum();
        for (&index, share) in tier.iter().zip(max_min(total.0, &claims)) {
            left -= Workers(share) - shares[index];
            shares[index] = Workers(share);
        }
    }
}
