//! The wait-target rule, case by case. The simulator's tests replay whole loads through it.

use std::time::Duration;

use headcount_config::simulated::Config;
use headcount_core::*;
use headcount_protocol::Tally;
use proptest::prelude::*;
use proptest::sample::select;

use crate::plant::*;
use crate::properties::seeded;
use crate::world::*;

fn service(plan: &Plan) -> &ServiceLevel {
    plan.summary.service.as_ref().unwrap()
}

#[test]
fn a_batch_gets_as_few_workers_as_start_it_in_time() {
    // A worker that is up after 90 s starts nine one-minute jobs within ten minutes.
    for (wait, job_s, slots, fewest, most) in
        [(600, 60, 1, 5, 7), (600, 60, 4, 2, 2), (120, 3600, 1, 45, 45), (120, 3600, 4, 12, 12), (600, 1, 1, 1, 1)]
    {
        let rule = format!("rule = {{ kind = 'wait-target', wait = '{wait}s', job_time = '{job_s}s' }}");
        let mut plant = Plant::with(&format!("{rule}\nworkers = 'agent'\nmin = 0\nmax = 50\nslots = {slots}"));
        plant.run(10);
        plant.send(45, job_s).finish();
        assert!((fewest..=most).contains(&plant.largest_size), "{rule}, {slots} slots: {}", plant.largest_size);
        assert!(plant.waits.iter().filter(|&&waited| waited > wait).count() <= 2, "{rule}: {:?}", plant.waits);
    }
}

#[test]
fn the_fleet_reaches_min_within_the_idle_time_although_the_rates_are_stuck() {
    for workers in ["agent", "unknown"] {
        let mut plant = Plant::new("wait = '2m', job_time = '10s'", workers);
        for _ in 0..180 {
            plant.send(10, 10).run(10);
        }
        let start = plant.world.now;
        plant.world.queue().rates = vec![MinuteRates { start, sent: 60.0, deleted: 60.0 }];
        plant.finish();
        plant.run(300 + 10);
        assert_eq!(plant.size(), 0, "{workers}");
    }
}

#[test]
fn spares_for_a_short_target_fade_with_the_load() {
    let mut plant = Plant::new("wait = '30s', job_time = '60s'", "agent");
    for _ in 0..360 {
        plant.send(2, 60).run(10);
    }
    plant.finish();
    assert_says(&plant.run(60), "jobs a minute");
    assert!(plant.size() > 0);
    plant.run(24 * 3600);
    assert_eq!(plant.size(), 0);
}

#[test]
fn the_spare_cap_binds_and_says_that_the_target_is_out_of_reach() {
    let trickle = |rule: &str| {
        let mut plant = Plant::new(rule, "agent");
        let plans: Vec<Plan> = (0..100).map(|_| plant.send(1, 5).run(300)).collect();
        (plant.waits.split_off(70), plans.last().unwrap().clone())
    };
    let (waits, plan) = trickle("wait = '30s', job_time = '5s'");
    assert!(waits.iter().any(|&wait| wait > 30) && service(&plan).unreachable, "{waits:?}: {}", why(&plan));
    assert_says(&plan, "so the target is out of reach; raise spare_cap");

    let (waits, plan) = trickle("wait = '30s', job_time = '5s', spare_cap = 200");
    assert!(waits.iter().all(|&wait| wait <= 30) && !service(&plan).unreachable, "{waits:?}: {}", why(&plan));
}

#[test]
fn a_max_that_is_too_low_says_so() {
    let mut plant = Plant::new("wait = '2m', job_time = '1h'", "agent");
    let plan = plant.send(80, 3600).run(300);
    assert!(service(&plan).unreachable);
    assert_says(&plan, "the target is out of reach, as it needs");
    assert!(!service(&plant.run(3600)).unreachable);
}

#[test]
fn without_a_guess_a_large_batch_is_sampled_first() {
    for (job_s, size) in [(1, 100), (3600, 400)] {
        let mut plant = Plant::with("rule = { kind = 'wait-target' }\nworkers = 'agent'\nmin = 0\nmax = 400");
        assert_says(&plant.send(1000, job_s).run(60), "growth stops at 100 workers until the job time is measured");
        plant.run(300);
        assert_eq!(plant.largest_size, size);
    }
}

#[test]
fn the_boot_time_is_learned_and_launches_move_earlier() {
    for workers in ["agent", "unknown"] {
        let mut plant = Plant::new("wait = '5m', job_time = '20m'", workers);
        plant.boot = Duration::from_secs(200);
        plant.send(1, 1200).run(400);
        assert_eq!(plant.world.memory.estimate.boot_time(&plant.world.pool), plant.boot, "{workers}");
        plant.send(10, 1200).run(400);
        assert!(plant.waits.len() >= 10 && plant.waits[9] <= 300, "{workers}: {:?}", plant.waits);
    }
}

#[test]
fn it_publishes_the_waits_the_job_time_and_idle_hours() {
    let mut world = World::new("rule = { kind = 'wait-target', wait = '2m' }\nworkers = 'agent'\nmin = 6", 6);
    assert_eq!(service(&world.tick()), &ServiceLevel::default());
    let mut tally = Tally::default();
    // A wait of exactly the target is on time.
    for (jobs, wait_ms) in [(80, 500), (10, 120_000), (10, 120_001)] {
        (0..jobs).for_each(|_| tally.start(Some(Duration::from_millis(wait_ms))));
    }
    world.seen.work = Some(Ok(tally));
    let plan = world.after(10).tick();
    let &ServiceLevel { p95_wait_s, on_target, idle_worker_hours, .. } = service(&plan);
    assert_eq!((p95_wait_s, on_target, idle_worker_hours), (Some(135.0), Some(0.9), 60.0 / 3600.0));
    assert_eq!(service(&world.run(3 * 3600, 60)).on_target, None);

    let mut plant = Plant::new("wait = '2m'", "agent");
    plant.send(200, 20).finish();
    assert!(service(&plant.run(10)).job_time_s.is_some_and(|seconds| (19.0..22.0).contains(&seconds)));
}

#[test]
fn a_worker_that_is_billed_by_the_hour_stays_until_its_last_minutes() {
    for release in ["auto", "when-idle"] {
        let settings = format!("rule = {{ kind = 'wait-target' }}\nworkers = 'agent'\nmin = 0\nrelease = '{release}'");
        let mut world = World::new(&settings, 2);
        world.worker("w1").billing = Billing::Hourly;
        world.worker("w2").billing = Billing::Hourly;
        world.run(57 * 60, 10);
        assert_eq!(world.desired(), 2, "{release}");
        world.run(150, 10);
        assert_eq!(world.desired(), 0, "{release}");
    }
}

#[test]
fn a_bad_spare_cap_is_refused() {
    for value in ["-1", "nan", "inf"] {
        let error =
            Config::parse(&file(&format!("rule = {{ kind = 'wait-target', spare_cap = {value} }}"))).unwrap_err();
        assert!(error.to_string().contains("spare_cap is"), "{error}");
    }
}

proptest! {
    #![proptest_config(seeded(60))]

    /// The world stores the memory as JSON after every tick, which a NaN would not survive.
    #[test]
    fn wild_readings_leave_the_memory_small_and_finite(
        workers in select(vec!["agent", "interruptible"]),
        wait in select(vec!["1ms", "30s", "2m", "10m", "30d"]),
        ticks in prop::collection::vec(
            (select(vec![0, 1, 10, 10, 10, 60, 4_000_000]), [0..6usize, 0..6usize, 0..6usize], 0..90_000u64),
            1..200,
        ),
    ) {
        let mut world = World::new(&format!("rule = {{ kind = 'wait-target', wait = '{wait}' }}\nworkers = '{workers}'"), 2);
        let mut tally = Tally::default();
        for (gap, sizes, waited) in ticks {
            let [waiting, running, done] = sizes.map(|size| [0, 1, 7, 300, 1_000_000, u64::MAX / 4][size]);
            (tally.started, tally.completed) = (done, done);
            tally.start(Some(Duration::from_secs(waited)));
            world.seen.work = world.pool.has_agents().then(|| Ok(tally.clone()));
            let start = world.now;
            world.jobs(waiting, running).queue().rates = vec![MinuteRates { start, sent: 0.0, deleted: done as f64 }];
            let plan = world.confirm().after(gap).tick();
            prop_assert_eq!(&plan.memory, &world.memory);
            let stored = serde_json::to_string(&plan.memory).unwrap();
            prop_assert!(stored.len() < 4000, "{stored}");
            let reasons = serde_json::to_string(&plan.reasons).unwrap();
            prop_assert_eq!(serde_json::from_str::<Vec<Reason>>(&reasons).unwrap(), plan.reasons);
        }
    }
}
