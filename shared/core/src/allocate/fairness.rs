//! Weighted max-min fair shares of something that comes in whole units.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Claim {
    /// What it is given before any sharing, and which counts toward its share.
    pub floor: u32,
    pub demand: u32,
    pub weight: u32,
}

/// Shares `total` so that nobody gets more than they ask for, and nobody could gain but from one who is no better off
/// for their weight. Floors are given even if they exceed the total.
pub fn max_min(total: u32, claims: &[Claim]) -> Vec<u32> {
    let mut shares = shares_at(highest_level(total, claims), claims);

    // What is left is less than a round, and goes a unit at a time to the worst off.
    let turn = |index: usize, share: u32| {
        (share < claims[index].demand).then_some(Turn { share, weight: claims[index].weight, index })
    };
    let mut turns: BinaryHeap<Turn> = (0..claims.len()).filter_map(|index| turn(index, shares[index])).collect();
    for _ in sum(&shares)..u64::from(total) {
        let Some(Turn { index, .. }) = turns.pop() else { break };
        shares[index] += 1;
        turns.extend(turn(index, shares[index]));
    }
    shares
}

/// Water-filling: the highest level whose shares fit in the total, by binary search.
fn highest_level(total: u32, claims: &[Claim]) -> u64 {
    let mut low = 0;
    let mut high = u64::from(total) << LEVEL_BITS;
    while low < high {
        let level = low + (high - low).div_ceil(2);
        if sum(&shares_at(level, claims)) <= u64::from(total) {
            low = level;
        } else {
            high = level - 1;
        }
    }
    low
}

fn shares_at(level: u64, claims: &[Claim]) -> Vec<u32> {
    // Rounded up, so that a light claim gets its first unit before a heavy one gets its second.
    let share = |claim: &Claim| (u128::from(level) * u128::from(claim.weight)).div_ceil(1 << LEVEL_BITS);
    claims.iter().map(|claim| (share(claim).min(claim.demand.into()) as u32).max(claim.floor)).collect()
}

fn sum(shares: &[u32]) -> u64 {
    shares.iter().map(|&share| u64::from(share)).sum()
}

/// A level is a share for each unit of weight, with this many bits after the point.
const LEVEL_BITS: u32 = 24;

/// Orders claims so that the worst off for its weight is the greatest.
#[derive(PartialEq, Eq)]
struct Turn {
    share: u32,
    weight: u32,
    index: usize,
}

impl Ord for Turn {
    fn cmp(&self, other: &Self) -> Ordering {
        let scaled = |a: &Self, b: &Self| u64::from(a.share) * u64::from(b.weight);
        scaled(other, self)
            .cmp(&scaled(self, other))
            .then(self.weight.cmp(&other.weight))
            .then(other.index.cmp(&self.index))
    }
}

impl PartialOrd for Turn {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
