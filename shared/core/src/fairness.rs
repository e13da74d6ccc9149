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
    let at_level = |level: u64| -> Vec<u32> {
        // Rounded up, so that a light claim gets its first unit before a heavy one gets its second.
        let share = |claim: &Claim| (u128::from(level) * u128::from(claim.weight)).div_ceil(1 << LEVEL_BITS);
        claims.iter().map(|claim| (share(claim).min(claim.demand.into()) as u32).max(claim.floor)).collect()
    };
    let sum = |shares: &[u32]| shares.iter().map(|&share| u64::from(share)).sum::<u64>();

    // The highest water level that fits, then the odd units one at a time.
    let (mut low, mut high) = (0, u64::from(total) << LEVEL_BITS);
    while low < high {
        let level = low + (high - low).div_ceil(2);
        if sum(&at_level(level)) <= u64::from(total) { low = level } else { high = level - 1 }
    }
    let mut shares = at_level(low);
    let next = |index: usize, share: u32| {
        (share < claims[index].demand).then_some(Turn { share, weight: claims[index].weight, index })
    };
    let mut turns: BinaryHeap<Turn> = shares.iter().enumerate().filter_map(|(i, &share)| next(i, share)).collect();
    for _ in sum(&shares)..u64::from(total) {
        let Some(Turn { index, .. }) = turns.pop() else { break };
        shares[index] += 1;
        turns.extend(next(index, shares[index]));
    }
    shares
}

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
