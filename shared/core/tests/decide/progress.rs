//! Growth stops when more workers bring no more work done, and only then.

use std::time::Duration;

use headcount_core::{Jobs, Stall, Workers};

use crate::plant::*;
use crate::world::*;

#[test]
fn one_fifo_group_keeps_one_worker_and_a_probe() {
    for workers in ["agent", "interruptible"] {
        let mut plant = Plant::new("wait = '2m', job_time = '5m'", workers);
        plant.groups = 1;
        let plan = plant.send(50, 300).run(600);
        assert!(matches!(stall(&plan), Some(Stall::IdleBesideBacklog { running: Jobs(1), .. })), "{}", why(&plan));
        assert_says(&plan, "growth stops at 2 workers");
        plant.largest_size = 0;
        plant.run(3600);
        assert_eq!(plant.largest_size, 2, "{workers}");
    }
}

#[test]
fn fifty_fifo_groups_scale_fully() {
    let mut plant = Plant::new("wait = '2m', job_time = '20m'", "agent");
    plant.groups = 50;
    plant.send(50, 1200).run(600);
    assert_eq!((plant.running(), plant.ever_stalled), (50, false));
}

#[test]
fn a_blocked_partition_stops_growth_below_max_until_it_clears() {
    let mut plant = Plant::new("wait = '2m', job_time = '30s'", "agent");
    let feed = |plant: &mut Plant, ticks| (0..ticks).map(|_| plant.send(1, 30).run(10)).last().unwrap();
    feed(&mut plant, 120);
    plant.groups = 1;
    let plan = feed(&mut plant, 360);
    assert_says(&plan, "more workers bring no more work done");
    assert!(plant.largest_size < 25 && plant.size() == 2, "{} then {}", plant.largest_size, plant.size());

    plant.groups = usize::MAX;
    let plan = feed(&mut plant, 40);
    assert_eq!(stall(&plan), None);
    assert!(plant.size() > 4, "{}", why(&plan));
    plant.finish();
}

#[test]
fn jobs_that_all_fail_stop_growth_until_one_completes() {
    let mut plant = Plant::new("wait = '10m', job_time = '30s'", "agent");
    plant.jobs_fail = true;
    let plan = plant.send(30, 30).run(300);
    assert!(matches!(stall(&plan), Some(Stall::JobsFail { .. })), "{}", why(&plan));
    let held = plant.size();
    plant.send(5000, 30).run(1200);
    assert_eq!(plant.size(), held);

    plant.jobs_fail = false;
    assert_eq!(stall(&plant.run(120)), None);
    assert!(plant.size() > held);
}

#[test]
fn a_message_that_keeps_failing_beside_slow_jobs_stops_nothing() {
    let mut plant = Plant::new("wait = '2m', job_time = '1h'", "agent");
    plant.send(80, 7200).run(300);
    for _ in 0..60 {
        plant.world.seen.work.as_mut().unwrap().as_mut().unwrap().end(Duration::from_secs(1), false);
        plant.run(30);
    }
    assert!(!plant.ever_stalled);
}

#[test]
fn slow_healthy_jobs_never_trip_the_guard() {
    for (workers, slots) in [("agent", 1), ("agent", 4), ("unknown", 1), ("unknown", 4)] {
        let rule = "rule = { kind = 'wait-target' }";
        let mut plant = Plant::with(&format!("{rule}\nworkers = '{workers}'\nslots = {slots}\nmin = 0\nmax = 30"));
        for _ in 0..16 {
            plant.send(10, 6 * 3600).run(600);
        }
        assert_eq!((plant.running(), plant.ever_stalled), (30 * slots, false), "{workers}");
    }
}

#[test]
fn workers_that_delete_on_receipt_are_not_taken_for_idle() {
    let mut plant = Plant::new("wait = '2m', job_time = '1h'", "unknown");
    plant.hides_running = true;
    plant.send(10, 7200).run(600);
    plant.send(20, 7200).run(900);
    assert_eq!(plant.running(), 30);
}

#[test]
fn a_broken_image_is_named_and_one_worker_keeps_trying() {
    for workers in ["agent", "unknown"] {
        let mut plant = Plant::new("wait = '2m', job_time = '10m'", workers);
        plant.image_is_broken = true;
        let plan = plant.send(5, 600).run(200);
        assert_says(&plan, "5 launches ended with no work done");
        plant.send(40, 600).run(1800);
        assert_eq!(plant.largest_size, 5, "{workers}");

        plant.image_is_broken = false;
        let plan = plant.run(360);
        assert_eq!((plant.running(), stall(&plan)), (45, None), "{workers}");
    }
}

#[test]
fn capacity_that_never_came_is_neither_asked_for_again_nor_learned_as_boot_time() {
    let mut plant = Plant::new("wait = '2m', job_time = '10m'", "agent");
    plant.world.fleet().launch_failure = Some("InsufficientInstanceCapacity".into());
    let plan = plant.send(5, 600).run(20);
    assert_says(&plan, "could not be launched: InsufficientInstanceCapacity");
    let asked = plant.size();
    let plan = plant.send(20, 600).run(600);
    assert_eq!((plant.size(), stall(&plan)), (asked, Some(&Stall::NoCapacity { missing: Workers(asked) })));

    plant.world.fleet().launch_failure = None;
    plant.run(200);
    assert_eq!(plant.running(), 25);
    assert_eq!(plant.world.memory.estimate.boot_time(&plant.world.pool), Duration::from_secs(90));
}

#[test]
fn growth_stops_under_every_rule() {
    for rule in [
        "'queue-size'",
        "'item-age', max_age = '1m', calm_time = '1m'",
        "'steps', steps = { 1 = 1 }",
        "'ratios', ratios = { 1 = 4, 100 = 40 }",
        "'add-remove', length = 5",
    ] {
        for (workers, jobs_fail) in [("agent", true), ("agent", false), ("unknown", false)] {
            let mut plant = Plant::with(&format!("rule = {{ kind = {rule} }}\nworkers = '{workers}'\nmax = 50"));
            plant.jobs_fail = jobs_fail;
            plant.groups = if jobs_fail { usize::MAX } else { 1 };
            plant.send(30, 3600).run(900);
            let held = plant.size();
            let plan = plant.send(500, 3600).run(3600);
            assert!(stall(&plan).is_some() && plant.largest_size == held, "{rule}, {workers}: {}", why(&plan));
            assert!(held < 10, "{rule}, {workers}: {held}");
        }
    }
}

#[test]
fn jobs_that_fail_and_are_then_hidden_are_found_to_fail() {
    let mut world = World::new("workers = 'agent'", 2);
    let mut plan = world.tick();
    for _ in 0..4 {
        // Six messages fail at once, and come back in 30 s to fail again before any reading shows them waiting.
        (0..6).for_each(|_| world.seen.work.as_mut().unwrap().as_mut().unwrap().end(Duration::from_millis(50), false));
        plan = world.jobs(0, 6).after(10).run(20, 10);
    }
    assert_says(&plan, "all failed");
}

#[test]
fn a_dead_worker_starves_no_job_under_any_rule() {
    for rule in [
        "'queue-size'",
        "'item-age', max_age = '1m'",
        "'steps', steps = { 10 = 1 }",
        "'ratios'",
        "'add-remove', length = 50",
        "'wait-target'",
    ] {
        let mut plant = Plant::with(&format!("rule = {{ kind = {rule} }}"));
        plant.dead.push("w1");
        plant.run(600);
        plant.send(5, 10).run(900);
        assert_eq!(plant.waits.len(), 5, "{rule}");
    }
}

#[test]
fn a_dead_worker_is_not_taken_for_alive_by_a_job_that_only_a_live_one_gives_back() {
    let mut world = World::new("rule = { kind = 'ratios' }", 1);
    world.jobs(1, 1).queue().needs_worker = true;
    world.run(7200, 60);
    assert_eq!(world.desired(), 2);
}

#[test]
fn a_dead_worker_goes_before_the_one_that_was_launched_to_try() {
    let settings = "rule = { kind = 'ratios' }\nworkers = 'interruptible'\nrelease = 'when-idle'\nidle_time = '0s'";
    let mut world = World::new(settings, 1);
    world.jobs(1, 0).run(620, 10);
    assert_eq!(world.ids(), ["w1", "w2"]);
    world.jobs(0, 1).run(20, 10);
    assert_eq!(world.ids(), ["w2"]);
}

#[test]
fn hidden_work_that_falls_ever_further_behind_is_not_held_for_good() {
    for (arrivals, size) in [(30, 50), (0, 1)] {
        let mut world = World::new("max = 50", 1);
        world.jobs(5, 0).run(240, 60);
        for minute in 1..=120 {
            world.jobs(5 + arrivals * minute, 0).after(60).tick();
            assert!(minute > 10 || world.desired() <= 2);
        }
        assert!((size..=size + 1).contains(&world.desired()), "{}", world.desired());
    }
}
