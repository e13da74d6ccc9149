//! Max-min fair shares.

use headcount_core::{Claim, max_min};
use proptest::prelude::*;

use crate::properties::seeded;

#[test]
fn small_demands_are_met_and_the_rest_is_shared_by_weight() {
    for (total, claims, shares) in [
        (10, &[(2, 1), (100, 1), (100, 1)][..], &[2, 4, 4][..]),
        (12, &[(100, 3), (100, 1)], &[9, 3]),
        (2, &[(100, 100), (100, 1)], &[1, 1]),
        (10, &[(1, 1), (2, 1)], &[1, 2]),
        (u32::MAX, &[(u32::MAX, 1_000_000), (5, 1)], &[u32::MAX - 5, 5]),
    ] {
        let claims: Vec<_> = claims.iter().map(|&(demand, weight)| Claim { floor: 0, demand, weight }).collect();
        assert_eq!(max_min(total, &claims), shares);
    }
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn shares_are_max_min_fair(total in 0u32..300, claims in prop::collection::vec((0u32..100, 1u32..9), 0..8)) {
        let claims: Vec<_> = claims.into_iter().map(|(demand, weight)| Claim { floor: 0, demand, weight }).collect();
        let shares = max_min(total, &claims);
        prop_assert_eq!(shares.iter().sum::<u32>(), total.min(claims.iter().map(|claim| claim.demand).sum()));
        for (short, &has) in claims.iter().zip(&shares) {
            prop_assert!(has <= short.demand);
            for (other, &theirs) in claims.iter().zip(&shares).filter(|&(_, &theirs)| has < short.demand && theirs > 0) {
                // Taking a unit from the other would leave it no better off than this one is now.
                prop_assert!((theirs - 1) * short.weight <= has * other.weight, "{shares:?}");
            }
        }
    }
}
