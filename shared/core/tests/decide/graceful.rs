//! Workers that finish their jobs on the stop signal go under load, unless jobs outlast the grace period.

use std::time::Duration;

use headcount_core::*;

use crate::world::*;

/// Eight workers, of which the running jobs need two.
fn busy(settings: &str) -> World {
    let mut world = World::new(&format!("workers = 'graceful'\nrelease = 'when-idle'\nmin = 0\n{settings}"), 8);
    world.jobs(0, 2);
    world
}

/// Ten minutes in which `change` is given the queue and the tick's number.
fn run(world: &mut World, change: impl Fn(&mut QueueReading, u64)) -> Plan {
    for tick in 0..60 {
        change(world.queue(), tick);
        world.after(10).tick();
    }
    world.decide()
}

fn longest(seconds: u64) -> impl Fn(&mut QueueReading, u64) {
    move |queue, _| queue.longest_running = Some(Duration::from_secs(seconds))
}

#[test]
fn the_fleet_shrinks_under_load_whoever_picks_the_victim() {
    for victims in [Victims::Named, Victims::Last, Victims::Any] {
        let mut world = busy("");
        world.fleet().victims = victims;
        run(&mut world, longest(20));
        assert_eq!(world.desired(), 2, "{victims:?}");
    }
}

#[test]
fn each_sign_of_a_long_job_holds_the_fleet_and_short_jobs_give_none() {
    type Change = fn(&mut QueueReading, u64);
    let cases: [(&str, Change, u32); 6] = [
        ("the queue times its jobs", |queue, _| queue.longest_running = Some(Duration::from_secs(31)), 8),
        ("its counter stands still", |queue, _| queue.finished = Some(7), 8),
        ("its counter moves", |queue, tick| queue.finished = Some(tick), 2),
        ("its counts stand still", |_, _| {}, 8),
        ("its counts move", |queue, tick| queue.running = Some(1 + tick % 2), 2),
        (
            "they move beside an old message",
            |queue, tick| {
                queue.running = Some(1 + tick % 2);
                queue.age = Some(OldestAge::AtMost(Duration::from_secs(10 * tick)));
            },
            8,
        ),
    ];
    for (case, change, size) in cases {
        let mut world = busy("");
        let plan = run(&mut world, change);
        assert_eq!(world.desired(), size, "{case}: {}", why(&plan));
    }
}

#[test]
fn a_long_job_is_remembered_and_the_fleet_then_goes_only_while_it_is_quiet() {
    let mut world = busy("");
    run(&mut world, longest(400));
    let plan = run(world.after(3 * 86_400), longest(5));
    assert_says(&plan, "a job has been seen to run for 6m 40s or more and the grace period is 30s");
    assert_eq!(world.desired(), 8);
    world.jobs(0, 0).run(600, 10);
    assert_eq!(world.desired(), 0);
}

#[test]
fn the_grace_period_is_the_pools_or_else_the_fleets() {
    for (settings, fleets, size) in [("", 600, 2), ("", 300, 8), ("grace_period = '10m'", 300, 2), (PROCESSES, 1, 2)] {
        let mut world = busy(settings);
        world.fleet().grace_period = Some(Duration::from_secs(fleets));
        run(&mut world, longest(400));
        assert_eq!(world.desired(), size, "{settings} {fleets}");
    }
}

#[test]
fn a_job_that_a_released_worker_may_still_be_finishing_keeps_no_other() {
    for (grace, size) in [("1h", 1), ("30s", 2)] {
        let mut world = busy(&format!("grace_period = '{grace}'"));
        world.fleet().workers.push(Worker { id: "going".into(), state: WorkerState::Out, ..Worker::default() });
        run(&mut world, longest(20));
        assert_eq!(world.desired(), size, "{grace}");
    }
}
