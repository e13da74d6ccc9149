//! What each rule asks for, and what holds under all of them.

use std::time::Duration;

use headcount_core::*;

use crate::world::*;

const EVERY_RULE: [&str; 6] = [
    "rule = { kind = 'queue-size' }",
    "rule = { kind = 'item-age', max_age = '10m' }",
    "rule = { kind = 'steps', steps = { 50 = 5 } }",
    "rule = { kind = 'ratios', ratios = { 50 = 5 } }",
    "rule = { kind = 'add-remove', length = 50 }",
    "rule = { kind = 'wait-target', wait = '10m' }",
];

#[test]
fn queue_size_asks_for_one_worker_for_so_many_jobs() {
    for (case, settings, workers, waiting, want) in [
        ("50 at 10 each", "", 1, 50, 5),
        ("100 with 8 workers adds 2", "", 8, 100, 10),
        ("part of a load rounds up", "", 1, 11, 2),
        ("the default min", "", 0, 0, 1),
        ("min 0", "min = 0", 0, 0, 0),
        ("the default max", "", 1, 900, 20),
        ("a thousand in one tick", "max = 1000", 1, 10_000, 1000),
        ("no overflow", "", 1, u64::MAX, 20),
        ("zones round growth up", "round_to_zones = true", 1, 31, 6),
        ("but never past max", "round_to_zones = true", 1, 190, 20),
        ("and are no reason to grow", "round_to_zones = true", 4, 31, 4),
    ] {
        let mut world = World::new(settings, workers);
        let plan = world.jobs(waiting, 0).tick();
        assert_eq!(world.desired(), want, "{case}: {}", why(&plan));
    }
}

#[test]
fn the_fleets_own_limits_bind() {
    let mut world = World::new("", 1);
    world.fleet().max = Some(7);
    let plan = world.jobs(900, 0).tick();
    assert_eq!(world.desired(), 7);
    assert!(
        plan.summary.at_max
            && plan.reasons.contains(&Reason::Capped { asked: Workers(90), to: Workers(7), by: Limit::Fleet })
    );

    world.fleet().min = 3;
    world.jobs(0, 0).run(7200, 60);
    assert_eq!(world.desired(), 3);
}

#[test]
fn booting_workers_count() {
    let mut world = World::new("rule = { kind = 'queue-size', items_per_instance = 1 }\nmax = 1000", 50);
    world.slow_boot = true;
    world.jobs(100, 50).run(240, 60);
    assert_eq!(world.desired(), 100);
    world.run(600, 60);
    assert_eq!(world.desired(), 150, "and once the jobs are overdue, each has one worker and no more");
}

#[test]
fn a_waiting_job_never_faces_an_empty_fleet() {
    for rule in EVERY_RULE {
        let mut world = World::new(&format!("{rule}\nmin = 0"), 0);
        world.jobs(1, 0).tick();
        assert!(world.desired() >= 1, "{rule}");
    }
}

#[test]
fn a_running_job_keeps_its_worker() {
    for rule in EVERY_RULE {
        let mut world = World::new(&format!("{rule}\nmin = 0\nslots = 2\nworkers = 'interruptible'"), 9);
        world.jobs(0, 5).run(3 * 3600, 60);
        assert!((3..9).contains(&world.desired()), "{rule}: {}", world.desired());
    }
}

fn sampled(world: &mut World, ages: &[u64], body: &str) {
    let sample = |&age: &u64| Sample { sent: world.now - Duration::from_secs(age), body: body.to_owned() };
    let samples = ages.iter().map(sample).collect();
    world.jobs(ages.len() as u64, 0).queue().sampling = Sampling::Messages(samples);
}

#[test]
fn item_age_adds_and_then_holds_for_the_calm_time() {
    let rule =
        "kind = 'item-age', max_age = '30s', algorithm = 'max_10', resize_by = 2, calm_time = '10m', sample = true";
    let mut world = World::new(&format!("rule = {{ {rule} }}"), 1);
    sampled(&mut world, &[1, 29], "");
    world.tick();
    assert_eq!(world.desired(), 1);
    world.after(1).run(590, 10);
    assert_eq!(world.desired(), 3);
    world.after(10).tick();
    assert_eq!(world.desired(), 5);
}

#[test]
fn item_age_averages_by_default() {
    let mut world = World::new("rule = { kind = 'item-age', max_age = '120s', sample = true }", 5);
    sampled(&mut world, &[0, 238], "");
    world.tick();
    assert_eq!(world.desired(), 5);
    world.after(1).tick();
    assert_eq!(world.desired(), 6);
}

#[test]
fn item_age_reads_a_jobs_own_timestamp_and_counts_those_without() {
    let regexp = r"/created_at=(\d\d\d\d-\d\d-\d\d \d\d:\d\d:\d\d UTC)/";
    let mut world = World::new(&format!("rule = {{ kind = 'item-age', max_age = '2m', regexp = '{regexp}' }}"), 1);
    sampled(&mut world, &[1], "id=7 created_at=2027-01-04 11:55:00 UTC");
    assert_eq!(world.tick().summary.age_s, Some(300.0));
    sampled(&mut world, &[7], "no timestamp");
    let plan = world.tick();
    assert_eq!(plan.summary.age_s, Some(7.0));
    assert_says(&plan, "the regexp did not match 1");
}

#[test]
fn age_is_the_time_with_jobs_waiting_capped_by_the_services_figure() {
    let mut world = World::new("rule = { kind = 'item-age', max_age = '1h' }", 1);
    assert_eq!(world.jobs(3, 1).run(300, 60).summary.age_s, Some(300.0));
    for (service, age) in [(9000, 300.0), (40, 40.0)] {
        world.queue().age = Some(OldestAge::AtMost(Duration::from_secs(service)));
        assert_eq!(world.tick().summary.age_s, Some(age));
    }
    // One long job is no backlog, however old the service says that it is.
    world.jobs(0, 1).queue().age = Some(OldestAge::AtMost(Duration::from_secs(9000)));
    assert_eq!(world.tick().summary.age_s, Some(0.0));
    assert_eq!(world.jobs(1, 1).after(60).tick().summary.age_s, Some(0.0));
}

#[test]
fn item_age_removes_resize_by_in_each_calm_time() {
    let rule = "rule = { kind = 'item-age', max_age = '1m', resize_by = 2, calm_time = '10m' }";
    let mut world = World::new(&format!("{rule}\nrelease = 'when-idle'"), 9);
    for (seconds, want) in [(300, 7), (590, 7), (10, 5), (600, 3)] {
        world.run(seconds, 10);
        assert_eq!(world.desired(), want);
    }
}

#[test]
fn steps_add_once_a_minute() {
    for (table, waiting, add) in [("", 1, 1), ("", 9, 1), ("", 10, 10), (", steps = { 1 = 2, 500 = 100 }", 500, 100)] {
        let mut world = World::new(&format!("rule = {{ kind = 'steps'{table} }}\nmax = 1000"), 1);
        world.jobs(waiting, 0).run(50, 10);
        assert_eq!(world.desired(), 1 + add, "{waiting} waiting");
        world.after(9).tick();
        assert_eq!(world.desired(), 1 + 2 * add, "a tick that is a second early still steps");
    }
}

#[test]
fn a_step_that_failed_is_asked_for_again_and_not_added_twice() {
    let mut world = World::new("rule = { kind = 'steps' }", 1);
    assert_eq!(world.jobs(10, 0).decide().resize_to(), Some(11));
    assert_eq!(world.after(10).tick().resize_to(), Some(11));
    assert_eq!(world.after(10).tick().resize_to(), None);
}

#[test]
fn steps_are_left_to_a_fed_alarm_and_taken_over_from_a_starved_one() {
    let mut world = World::new("rule = { kind = 'steps' }", 1);
    world.seen.step_policy.fed_at = Some(world.now);
    assert_eq!(world.jobs(10, 0).tick().resize_to(), None);
    world.fleet().desired = 11;
    assert!(world.after(60).tick().reasons.contains(&Reason::GrownByPolicy { from: Workers(1), to: Workers(11) }));
    assert_eq!(world.after(130).tick().resize_to(), Some(20));
}

#[test]
fn ratios_count_waiting_and_running_jobs() {
    for (waiting, running, want) in [(0, 0, 0), (1, 0, 1), (9, 0, 1), (9, 1, 2), (29, 0, 2), (28, 2, 5), (900, 0, 5)] {
        let mut world = World::new("rule = { kind = 'ratios', ratios = { 1 = 1, 10 = 2, 30 = 5 } }\nmin = 0", 0);
        world.jobs(waiting, running).tick();
        assert_eq!(world.desired(), want, "{waiting} + {running}");
    }
}

#[test]
fn add_remove_moves_by_one_and_rests_near_its_length() {
    let settings = "rule = { kind = 'add-remove', length = 10 }\nworkers = 'interruptible'\nrelease = 'when-idle'";
    let mut world = World::new(settings, 3);
    world.jobs(11, 0).tick();
    world.tick();
    assert_eq!(world.desired(), 4, "a repeated tick adds no more");
    world.slow_boot = true;
    world.run(100, 10);
    assert_eq!(world.desired(), 5, "nor does one while the last is booting");
    world.worker("w5").state = WorkerState::InService;
    for waiting in [8, 10, 9] {
        world.jobs(waiting, 4).run(600, 10);
        assert_eq!(world.desired(), 5);
    }
    world.jobs(7, 0).run(400, 10);
    assert_eq!(world.desired(), 4);
}

#[test]
fn an_unreadable_queue_holds_the_fleet_and_says_so() {
    let mut world = World::new("min = 0\nworkers = 'interruptible'", 5);
    world.seen.queues[0] = Err(Failure::uncertain("timed out"));
    let plan = world.run(7200, 60);
    assert_eq!((world.desired(), plan.summary.waiting), (5, None));
    assert_says(&plan, "queue jobs cannot be read");
}

#[test]
fn the_unreadable_floor_applies_from_zero() {
    let mut world = World::new("min = 0\nunreadable_floor = 2", 0);
    world.tick();
    assert_eq!(world.desired(), 0);
    world.seen.queues[0] = Err(Failure::uncertain("timed out"));
    assert_says(&world.tick(), "unreadable_floor raises 0 to 2 workers");
    assert_eq!(world.desired(), 2);
}

#[test]
fn a_queue_that_can_be_read_still_grows_the_fleet() {
    let mut world = World::new("queues = [{ kind = 'custom', name = 'a' }, { kind = 'custom', name = 'b' }]", 1);
    world.jobs(70, 0).seen.queues[1] = Err(Failure::missing("no such queue"));
    world.tick();
    assert_eq!(world.desired(), 7);
}

#[test]
fn a_pause_stops_every_write_until_its_time() {
    let mut world = World::new("", 0);
    world.seen.pause = Some(Pause { size: None, until: Some(world.now + Duration::from_secs(600)) });
    assert_eq!(world.jobs(50, 0).run(540, 60).orders, []);
    world.after(60).tick();
    assert_eq!(world.desired(), 5);
}

#[test]
fn a_pause_at_a_size_reaches_it_safely() {
    let mut world = World::new("", 5);
    world.seen.pause = Some(Pause { size: Some(2), until: None });
    world.jobs(900, 5).run(600, 60);
    assert_eq!(world.desired(), 5);
    world.jobs(0, 0).run(180, 60);
    assert_eq!(world.desired(), 2);
}

#[test]
fn an_outside_reset_is_reported_and_one_tick_restores_the_need() {
    let mut world = World::new("min = 0", 18);
    world.jobs(0, 18).tick();
    world.fleet().desired = 0;
    let plan = world.after(60).tick();
    assert!(plan.reasons.contains(&Reason::ChangedOutside { from: Workers(18), to: Workers(0) }));
    assert_eq!((world.desired(), released(&plan).len()), (18, 0));
}
