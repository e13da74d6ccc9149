//! Shares one budget of workers between pools.

use std::cmp::Reverse;

use crate::fairness::{Claim, max_min};

/// What one pool has and wants, as if there were no budget.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Bid {
    /// Workers that it may have: those seen, and those lately asked of its fleet.
    pub size: u32,
    /// The workers that were seen. `None` if the pool could not be read, and `size` is the worst case.
    pub seen: Option<u32>,
    pub min: u32,
    pub wanted: u32,
    pub weight: u32,
    pub priority: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Share {
    /// What the pool may keep. Workers beyond it are drained.
    pub entitled: u32,
    /// What it may grow to now. It is less than `entitled` while another pool has yet to give workers up.
    pub available: u32,
}

pub fn share_out(budget: u32, bids: &[Bid]) -> Vec<Share> {
    let mut entitled: Vec<u32> = bids.iter().map(|bid| bid.min).collect();
    raise(budget, bids, &mut entitled, |index| bids[index].wanted);
    // Nobody needs the rest, so a surplus may wait for its usual release.
    raise(budget, bids, &mut entitled, |index| bids[index].size);

    let mut available: Vec<u32> = bids.iter().map(|bid| bid.size).collect();
    raise(budget, bids, &mut available, |index| bids[index].min);
    raise(budget, bids, &mut available, |index| entitled[index]);

    let is_overdrawn = bids.iter().map(|bid| u64::from(bid.size)).sum::<u64>() > u64::from(budget);
    let any_is_unknown = bids.iter().any(|bid| bid.seen.is_none());
    let share = |(bid, (entitled, available)): (&Bid, (u32, u32))| {
        // A size that counts against the others may have no workers behind it, and is then no right to ask for them.
        let available = if is_overdrawn { 0 } else { available.min(entitled) };
        // A guess at one pool's size may stop the others' growth, and never takes their workers.
        let kept = if any_is_unknown { bid.seen.unwrap_or(0) } else { 0 };
        Share { entitled: entitled.max(kept), available }
    };
    bids.iter().zip(entitled.into_iter().zip(available)).map(share).collect()
}

/// Hands out what is left of the budget, a priority at a time, toward each pool's `goal`.
fn raise(budget: u32, bids: &[Bid], shares: &mut [u32], goal: impl Fn(usize) -> u32) {
    let mut left = shares.iter().fold(budget, |left, &share| left.saturating_sub(share));
    let mut order: Vec<usize> = (0..bids.len()).collect();
    order.sort_by_key(|&index| Reverse(bids[index].priority));
    for tier in order.chunk_by(|&a, &b| bids[a].priority == bids[b].priority) {
        let claim = |&index: &usize| Claim { floor: shares[index], demand: goal(index), weight: bids[index].weight };
        let claims: Vec<Claim> = tier.iter().map(claim).collect();
        let total = claims.iter().fold(left, |total, claim| total.saturating_add(claim.floor));
        for (&index, share) in tier.iter().zip(max_min(total, &claims)) {
            left = left.saturating_sub(share - shares[index]);
            shares[index] = share;
        }
    }
}
