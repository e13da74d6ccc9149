//! Workers count for the slots that their agents report, whatever the pool's `slots` says.

use proptest::prelude::*;

use crate::properties::seeded;
use crate::world::*;

/// Its workers have these slots, and these jobs running.
fn fleet_of(settings: &str, workers: &[(u32, u32)]) -> World {
    let mut world = World::new(&format!("workers = 'agent'\nmin = 0\nmax = 100\n{settings}"), workers.len() as u32);
    for (id, &(slots, busy)) in world.ids().iter().zip(workers) {
        world.report(id).slots = slots;
        world.report(id).busy = Some(busy);
    }
    world
}

#[test]
fn overdue_jobs_get_workers_when_the_real_slots_are_full() {
    let mut world = fleet_of("slots = 4", &[(1, 1), (1, 1)]);
    world.slow_boot = true;
    world.jobs(8, 2).run(360, 60);
    assert_eq!(world.desired(), 4, "two more, at the pool's 4 slots each");
}

#[test]
fn running_jobs_keep_only_the_workers_that_they_fill() {
    let mut world = fleet_of("release = 'when-idle'\nidle_time = '0s'", &[(8, 6), (8, 0), (8, 0)]);
    world.jobs(0, 6).run(30, 10);
    assert_eq!(world.ids(), ["w1"]);
}

#[test]
fn a_guard_has_the_slots_of_its_pool() {
    let mut world = fleet_of("slots = 4", &[(1, 0), (1, 0)]);
    ["w1", "w2"].iter().for_each(|id| world.report(id).busy = None);
    assert_eq!(world.jobs(0, 3).tick().summary.idle, Some(1));
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_rule_that_counts_workers_gets_that_many_whatever_their_slots(
        slots in prop::collection::vec(1u32..9, 0..8),
        waiting in 1u64..300,
    ) {
        let workers: Vec<_> = slots.iter().map(|&slots| (slots, 0)).collect();
        let plan = fleet_of("slots = 3", &workers).jobs(waiting, 0).tick();
        let by_depth = waiting.div_ceil(10) as u32;
        prop_assert_eq!(plan.resize_to(), Some(by_depth).filter(|&size| size as usize > slots.len()));
    }

    #[test]
    fn the_workers_that_are_kept_have_slots_for_the_waiting_jobs(
        slots in prop::collection::vec(1u32..9, 1..8),
        waiting in 1u64..40,
    ) {
        let workers: Vec<_> = slots.iter().map(|&slots| (slots, 0)).collect();
        let settings = "slots = 3\nrelease = 'when-idle'\nidle_time = '0s'\nrule = { kind = 'ratios', ratios = { 1 = 1 } }";
        let mut world = fleet_of(settings, &workers);
        world.jobs(waiting, 0).run(40, 10);
        let kept: u32 = world.ids().iter().map(|id| world.report(id).slots).sum();
        prop_assert!(kept >= slots.iter().sum::<u32>().min(waiting as u32));
    }
}
