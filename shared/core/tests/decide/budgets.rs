//! Pools that share a budget of workers.

use headcount_core::*;
use proptest::prelude::*;
use proptest::sample::select;

use crate::properties::seeded;
use crate::world::*;

fn bid(size: u32, wanted: u32) -> Bid {
    let (size, wanted) = (Workers(size), Workers(wanted));
    Bid { size, seen: Some(size), min: Workers::ZERO, wanted, weight: 1, priority: 0 }
}

/// Each pool's (entitled, available).
fn shares(budget: u32, bids: &[Bid]) -> Vec<(u32, u32)> {
    share_out(Workers(budget), bids).iter().map(|share| (share.entitled.0, share.available.0)).collect()
}

#[test]
fn an_unknown_pool_stops_growth_and_takes_no_worker() {
    let unknown = Bid { seen: None, min: Workers(40), ..bid(40, 40) };
    assert_eq!(shares(40, &[bid(30, 35), unknown])[0], (30, 0));
}

#[test]
fn a_higher_priority_takes_from_a_lower_one_down_to_its_min() {
    let low = |size| Bid { min: Workers(2), ..bid(size, 10) };
    let high = Bid { priority: 1, ..bid(0, 50) };
    assert_eq!(shares(10, &[low(10), high]), [(2, 2), (8, 0)]);
    assert_eq!(shares(10, &[low(7), high])[1], (8, 3), "it grows as the other drains");
}

#[test]
fn nothing_grows_in_an_overdrawn_budget() {
    assert_eq!(shares(6, &[bid(4, 5), bid(3, 2)]), [(4, 0), (2, 0)]);
}

#[test]
fn a_pool_over_its_share_is_drained_without_waiting_for_minute_55() {
    let mut world = World::new("workers = 'agent'", 3);
    ["w1", "w2", "w3"].iter().for_each(|id| world.report(id).busy = Some(1));
    world.budget = Some(Workers(2));
    let plan = world.jobs(900, 3).run(60, 10);
    assert_eq!((world.desired(), plan.summary.draining), (3, 1));
    world.report("w1").busy = Some(0);
    world.run(20, 10);
    assert_eq!(world.ids(), ["w2", "w3"]);
}

/// One decision for all the worlds, but for the one that is absent.
fn tick_together(worlds: &mut [World], budget: Workers, absent: Option<usize>) {
    for world in worlds.iter_mut() {
        world.confirm().after(60).heartbeat();
    }
    let is_present = |index: usize| Some(index) != absent;
    let present = worlds.iter().enumerate().filter(|(index, _)| is_present(*index));
    let turns = present.map(|(_, it)| Turn { pool: &it.pool, observation: &it.seen, memory: it.memory.clone() });
    let absent_pools: Vec<_> = absent.iter().filter_map(|&index| worlds.get(index)).map(|it| &it.pool).collect();
    let plans = decide(turns.collect(), Some(budget), &absent_pools, worlds[0].now);
    for ((_, world), plan) in worlds.iter_mut().enumerate().filter(|(index, _)| is_present(*index)).zip(plans) {
        assert!(!plan.reasons.is_empty());
        world.apply(&plan.actions_for(FleetId::FIRST));
        world.memory = plan.memory;
    }
}

fn pool_settings() -> impl Strategy<Value = String> {
    let rules =
        vec!["'queue-size'", "'steps'", "'ratios'", "'item-age', max_age = '30s'", "'wait-target', wait = '2m'"];
    let modes = vec!["agent", "interruptible", "unknown"];
    (select(rules), select(modes), 0..3, 1..4, 0..2).prop_map(|(rule, workers, min, weight, priority)| {
        format!(
            "rule = {{ kind = {rule} }}\nworkers = '{workers}'\nmin = {min}\nweight = {weight}\npriority = {priority}\n\
             budget = 'all'\n[budgets.all]\nmax = 100"
        )
    })
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn a_group_stays_within_its_budget_and_keeps_every_min(
        pools in prop::collection::vec(pool_settings(), 2..5),
        spare in 0u32..12,
        ticks in prop::collection::vec((0usize..4, select(vec![0, 0, 5, 60, 900]), prop::option::weighted(0.1, 0usize..4)), 1..40),
    ) {
        let mut worlds: Vec<World> = pools.iter().map(|settings| World::new(settings, pool(settings).min.0)).collect();
        let budget = Workers(spare) + worlds.iter().map(|world| world.pool.min).sum();
        for (changed, waiting, absent) in ticks {
            worlds[changed % pools.len()].jobs(waiting, 0);
            tick_together(&mut worlds, budget, absent);
            prop_assert!(worlds.iter().map(World::desired).sum::<u32>() <= budget.0);
            prop_assert!(worlds.iter().all(|world| world.desired() >= world.pool.min.0));
        }
    }

    #[test]
    fn a_budget_that_never_binds_changes_no_plan(settings in pool_settings(), counts in prop::collection::vec(0u64..90, 1..20)) {
        let (mut alone, mut budgeted) = (World::new(&settings, 2), World::new(&settings, 2));
        budgeted.budget = Some(Workers(100));
        for waiting in counts {
            let [free, within] = [&mut alone, &mut budgeted].map(|world| world.confirm().after(60).jobs(waiting, 0).tick());
            prop_assert_eq!(free.orders, within.orders);
        }
    }
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn growth_never_exceeds_the_budget(
        spare in 0u32..60,
        pools in prop::collection::vec((0u32..30, 0u32..5, 0u32..40, 1u32..4, 0u32..3), 1..6),
    ) {
        let bid = |(size, min, more, weight, priority)| Bid { min: Workers(min), weight, priority, ..bid(size, min + more) };
        let bids: Vec<Bid> = pools.into_iter().map(bid).collect();
        let budget = Workers(spare) + bids.iter().map(|bid| bid.min).sum();
        let shares = share_out(budget, &bids);
        let after: Workers = bids.iter().zip(&shares).map(|(bid, share)| bid.size.max(share.available)).sum();
        prop_assert!(after <= budget.max(bids.iter().map(|bid| bid.size).sum()));
        prop_assert!(shares.iter().map(|share| share.entitled).sum::<Workers>() <= budget);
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
