//! Max-min fair shares of slots, and of a budget of workers.

use headcount_core::budget::{Bid, Share, share_out};
use headcount_core::fairness::{Claim, max_min};
use proptest::prelude::*;

use crate::properties::seeded;
use crate::world::*;

fn bid(size: u32, wanted: u32) -> Bid {
    Bid { size, seen: Some(size), min: 0, wanted, weight: 1, priority: 0 }
}

#[test]
fn an_unknown_pool_stops_growth_and_takes_no_worker() {
    let unknown = Bid { seen: None, min: 40, ..bid(40, 40) };
    assert_eq!(share_out(40, &[bid(30, 35), unknown])[0], Share { entitled: 30, available: 0 });
}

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

#[test]
fn a_higher_priority_takes_from_a_lower_one_down_to_its_min() {
    let low = Bid { min: 2, ..bid(10, 10) };
    let high = Bid { priority: 1, ..bid(0, 50) };
    assert_eq!(share_out(10, &[low, high]), [Share { entitled: 2, available: 2 }, Share { entitled: 8, available: 0 }]);
    assert_eq!(
        share_out(10, &[Bid { size: 7, seen: Some(7), ..low }, high])[1].available,
        3,
        "it grows as the other drains"
    );
}

#[test]
fn a_pool_over_its_share_is_drained_without_waiting_for_minute_55() {
    let mut world = World::new("workers = 'agent'", 3);
    ["w1", "w2", "w3"].iter().for_each(|id| world.report(id).busy = Some(1));
    world.seen.share = Some(Share { entitled: 2, available: 2 });
    let plan = world.jobs(900, 3).run(60, 10);
    assert_eq!((world.desired(), plan.summary.draining), (3, 1));
    world.report("w1").busy = Some(0);
    world.run(20, 10);
    assert_eq!(world.ids(), ["w2", "w3"]);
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

    #[test]
    fn growth_never_exceeds_the_budget(
        spare in 0u32..60,
        pools in prop::collection::vec((0u32..30, 0u32..5, 0u32..40, 1u32..4, 0u32..3), 1..6),
    ) {
        let bid = |(size, min, more, weight, priority)| Bid { min, weight, priority, ..bid(size, min + more) };
        let bids: Vec<Bid> = pools.into_iter().map(bid).collect();
        let budget = spare + bids.iter().map(|bid| bid.min).sum::<u32>();
        let shares = share_out(budget, &bids);
        let after: u32 = bids.iter().zip(&shares).map(|(bid, share)| bid.size.max(share.available)).sum();
        prop_assert!(after <= budget.max(bids.iter().map(|bid| bid.size).sum()));
        prop_assert!(shares.iter().map(|share| share.entitled).sum::<u32>() <= budget);
        let mut guessed = bids.clone();
        guessed[0] = Bid { seen: None, size: budget, min: budget, wanted: budget, ..bids[0] };
        for (bid, share) in guessed.iter().zip(share_out(budget, &guessed)).skip(1) {
            prop_assert!(share.entitled >= bid.size && share.available <= bid.size);
        }
        for (bid, share) in bids.iter().zip(&shares) {
            prop_assert!(share.entitled >= bid.min);
            let mut lower = bids.iter().zip(&shares).filter(|(other, _)| other.priority < bid.priority);
            prop_assert!(share.entitled >= bid.wanted || lower.all(|(other, theirs)| theirs.entitled == other.min));
        }
    }
}

#[test]
fn nothing_grows_in_an_overdrawn_budget() {
    let shares = share_out(6, &[bid(4, 5), bid(3, 2)]);
    assert_eq!(shares, [Share { entitled: 4, available: 0 }, Share { entitled: 2, available: 0 }]);
}
