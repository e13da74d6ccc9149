//! What holds for every rule, release and worker mode, whatever the queue does.

use headcount_core::*;
use headcount_protocol::Phase;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::world::*;

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(55), failure_persistence: None, ..ProptestConfig::default() }
}

fn settings() -> impl Strategy<Value = String> {
    let rules = vec![
        "'queue-size', items_per_instance = 3",
        "'item-age', max_age = '30s', resize_by = 3",
        "'steps'",
        "'ratios'",
        "'add-remove', length = 5",
        "'wait-target', wait = '2m'",
    ];
    let modes = vec!["unknown", "agent", "interruptible"];
    (select(rules), select(modes), select(vec!["minute-55", "when-idle", "auto"]), 0..3, 3..15, 1..4, any::<bool>())
        .prop_map(|(rule, workers, release, min, max, slots, round)| {
            format!(
                "rule = {{ kind = {rule} }}\nworkers = '{workers}'\nrelease = '{release}'\nmin = {min}\nmax = {max}\n\
                 slots = {slots}\nround_to_zones = {round}"
            )
        })
}

/// Seconds since the last tick, and the (waiting, running) jobs if the queue can be read.
fn readings() -> impl Strategy<Value = Vec<(u64, Option<(u64, u64)>)>> {
    let counts = prop_oneof![3 => Just((0, 0)), 1 => (0u64..80, 0u64..12)];
    prop::collection::vec((select(vec![0, 10, 60, 60, 200, 1500]), prop::option::weighted(0.9, counts)), 1..60)
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn every_plan_is_safe_bounded_and_explained(settings in settings(), readings in readings()) {
        let mut world = World::new(&settings, 3);
        for (gap, counts) in readings {
            let reading = counts.map(|(waiting, running)| QueueReading::counts(waiting, running));
            world.seen.queues[0] = reading.ok_or(Failure::uncertain("timed out"));
            let before = world.desired();
            let plan = world.confirm().after(gap).tick();
            let (size, (waiting, running)) = (world.desired(), counts.unwrap_or_default());

            prop_assert!(!plan.reasons.is_empty());
            prop_assert!((world.pool.min.0..=world.pool.max.0).contains(&size), "{size}: {}", why(&plan));
            prop_assert!(waiting == 0 || size > 0);
            prop_assert!(size >= before || (counts.is_some() && u64::from(size) * world.pool.slots.0 >= running));
            for action in plan.actions() {
                match (action, world.pool.workers) {
                    (Action::Release { proof, .. }, spec::WorkerMode::Agent) => {
                        prop_assert!(matches!(proof, Proof::Drained(drain) if drain.phase == Phase::Confirmed));
                    }
                    (Action::Release { .. }, spec::WorkerMode::Unknown) => prop_assert_eq!(counts, Some((0, 0))),
                    _ => {}
                }
            }
        }
    }

    #[test]
    fn a_repeated_tick_grows_no_further(settings in settings(), waiting in 0u64..200) {
        let mut world = World::new(&settings, 1);
        world.slow_boot = true;
        world.jobs(waiting, 1).run(60, 60);
        prop_assert_eq!(world.tick().resize_to(), None);
    }

    #[test]
    fn an_empty_queue_brings_the_fleet_to_min(settings in settings()) {
        let mut world = World::new(&settings, 3);
        world.jobs(40, 2).run(120, 30);
        world.jobs(0, 0).run(16 * 3600, 60);
        prop_assert_eq!(world.desired(), world.pool.min.0);
    }
}

proptest! {
    #![proptest_config(seeded(400))]

    /// Workers are healthy, troubled or booting, and the fleet may be above or below its desired size.
    #[test]
    fn no_mix_of_workers_takes_a_fleet_below_what_it_keeps(
        workers in prop::collection::vec(0..4u8, 0..9),
        desired in 0..9u32,
        (min, share) in (0..3u32, prop::option::of(2..9u32)),
        victims in select(vec![Victims::Named, Victims::Last, Victims::Any]),
        mode in select(vec!["unknown", "agent", "interruptible"]),
    ) {
        let settings = format!("workers = '{mode}'\nmin = {min}\nrelease = 'when-idle'\nidle_time = '0s'");
        let mut world = World::new(&settings, workers.len() as u32);
        world.fleet().victims = victims;
        world.fleet().desired = desired.max(min);
        world.budget = share.map(Workers);
        for (worker, kind) in world.fleet().workers.iter_mut().zip(workers) {
            worker.trouble = (kind == 0).then(|| "Unhealthy".to_owned());
            worker.state = if kind == 1 { WorkerState::Booting } else { WorkerState::InService };
        }
        for _ in 0..8 {
            let plan = world.confirm().after(60).tick();
            prop_assert!(world.desired() >= min, "{}", why(&plan));
        }
    }
}
