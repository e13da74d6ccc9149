//! When a surplus worker goes, without agents.

use std::time::Duration;

use headcount_core::*;

use crate::world::*;

const WHEN_IDLE: &str = "release = 'when-idle'";

#[test]
fn minute_55_releases_only_in_the_window_of_any_hour() {
    for (second, goes) in
        [(3299, false), (3300, true), (3539, true), (3540, false), (3600, false), (7 * 3600 + 3300, true)]
    {
        let mut world = World::new("", 2);
        world.run(180, 60);
        world.after(second - 180).tick();
        assert_eq!(world.desired(), if goes { 1 } else { 2 }, "at {second}s");
    }
}

#[test]
fn each_release_is_one_decrement_and_stops_at_min() {
    let mut world = World::new("min = 2", 5);
    let plan = world.run(3300, 60);
    assert_eq!((released(&plan).len(), plan.resize_to(), world.desired()), (3, None, 2));
    assert_says(&plan, "w1 goes: it is surplus at minute 55 of its hour");
}

#[test]
fn each_worker_has_its_own_hour() {
    let mut world = World::new("min = 0", 1);
    world.run(1200, 60);
    world.jobs(20, 0).tick();
    world.jobs(0, 0).run(2100, 60);
    assert_eq!(world.ids(), ["w2"]);
    world.run(1200, 60);
    assert_eq!(world.desired(), 0);
}

#[test]
fn a_missed_window_is_reported_and_the_worker_kept_for_the_next() {
    let mut world = World::new("min = 0", 1);
    world.run(3240, 60);
    let plan = world.after(420).tick();
    assert!(plan.reasons.contains(&Reason::MissedWindow { worker: "w1".into() }), "{}", why(&plan));
    assert_eq!(obstacle(&plan), Some(Obstacle::PaidHour(Duration::from_secs(54 * 60))));
    world.run(54 * 60, 60);
    assert_eq!(world.desired(), 0);
}

#[test]
fn unknown_workers_go_only_after_three_quiet_readings_and_two_minutes() {
    for (case, gaps, goes) in
        [("two readings", &[600][..], false), ("too soon", &[59, 60], false), ("both", &[60, 60], true)]
    {
        let mut world = World::new(&format!("{WHEN_IDLE}\nidle_time = '0s'"), 2);
        world.tick();
        let last = gaps.iter().map(|&gap| world.after(gap).tick()).last().unwrap();
        assert_eq!(last.actions().any(Action::needs_quiet), goes, "{case}");
    }
}

#[test]
fn anything_but_an_empty_reading_restarts_the_quiet_time() {
    for reading in [
        Ok(QueueReading::counts(1, 0)),
        Ok(QueueReading::counts(0, 1)),
        Ok(QueueReading { delayed: 1, ..QueueReading::counts(0, 0) }),
        Ok(QueueReading { partial: Some("a node is down".into()), ..QueueReading::counts(0, 0) }),
        Err(Failure::uncertain("timed out")),
    ] {
        let mut world = World::new(&format!("{WHEN_IDLE}\nidle_time = '0s'"), 3);
        world.run(110, 10);
        world.seen.queues[0] = reading.clone();
        world.after(10).tick();
        world.jobs(0, 0).after(10).run(110, 10);
        assert_eq!(world.desired(), 3, "{reading:?}");
        world.after(10).tick();
        assert_eq!(world.desired(), 1, "{reading:?}");
    }
}

#[test]
fn a_queue_that_cannot_show_running_jobs_frees_only_workers_that_may_finish_them() {
    for (fleet, size) in [(FLEET, 3), (PROCESSES, 1)] {
        let mut world = World::new(&format!("{fleet}\n{WHEN_IDLE}"), 3);
        world.queue().running = None;
        let plan = world.run(3600, 60);
        assert_eq!((world.desired(), obstacle(&plan)), (size, (size == 3).then_some(Obstacle::RunningUnseen)));
    }
}

#[test]
fn cpu_use_vetoes_a_release() {
    let mut world = World::new("min = 0", 2);
    (world.worker("w1").cpu, world.worker("w2").cpu) = (Some(85.0), Some(1.0));
    let plan = world.run(3300, 60);
    assert_eq!((world.ids(), obstacle(&plan)), (vec!["w1".to_owned()], Some(Obstacle::Cpu { percent: 85.0 })));
}

#[test]
fn a_trickle_keeps_the_peak_fleet_and_is_flagged_after_two_chances() {
    let mut world = World::new("", 10);
    let plan = world.jobs(0, 1).run(7200, 60);
    assert_eq!((plan.summary.surplus, plan.summary.stuck_surplus), (9, 0));
    let plan = world.after(60).tick();
    assert_eq!((world.desired(), plan.summary.stuck_surplus), (10, 9));
    assert_says(&plan, "set workers to \"agent\"");
}

#[test]
fn when_idle_releases_only_what_has_been_surplus_throughout() {
    let mut world = World::new(&format!("{WHEN_IDLE}\nworkers = 'interruptible'"), 10);
    world.jobs(60, 0).run(200, 10);
    world.jobs(20, 0).run(100, 10);
    assert_eq!(world.desired(), 6);
    world.run(190, 10);
    assert_eq!(world.desired(), 6);
    world.run(10, 10);
    assert_eq!(world.desired(), 2);
}

#[test]
fn auto_goes_by_each_workers_billing() {
    let mut world = World::new("release = 'auto'\nmin = 0", 2);
    world.worker("w1").billing = Billing::Hourly;
    world.run(3240, 60);
    assert_eq!(world.ids(), ["w1"]);
    world.run(60, 60);
    assert_eq!(world.desired(), 0);
}

#[test]
fn self_protecting_workers_only_see_the_size_lowered() {
    let mut world = World::new("workers = 'self-protecting'", 6);
    let mut actions = Vec::new();
    for _ in 0..7 {
        actions.extend(world.jobs(0, 2).after(60).tick().actions_for(FleetId::FIRST));
    }
    actions
        .retain(|it| !matches!(it, Action::Configure { control: Control::Owner(_) | Control::SuspendRebalancing(_) }));
    assert_eq!(actions, [Action::Resize { from: 6, to: 2, if_quiet: false }]);
    assert_eq!(obstacle(&world.tick()), Some(Obstacle::SelfProtected));
}

#[test]
fn a_fleet_that_picks_its_victims_shrinks_only_when_quiet() {
    // Agents take one more tick, in which they drain.
    for (workers, takes) in [("unknown", 120), ("agent", 180)] {
        let mut world = World::new(&format!("{WHEN_IDLE}\nworkers = '{workers}'"), 6);
        (world.fleet().victims, world.fleet().controls) = (Victims::Any, None);
        world.jobs(0, 1).run(3600, 60);
        assert_eq!(world.desired(), 6);
        assert_eq!(
            world.jobs(0, 0).run(takes, 60).actions_for(FleetId::FIRST),
            [Action::Resize { from: 6, to: 1, if_quiet: true }]
        );
    }
}

#[test]
fn a_group_above_its_desired_size_is_not_decremented_again() {
    let mut world = World::new("", 4);
    world.run(120, 60);
    world.fleet().desired = 2;
    world.after(60).tick();
    assert_eq!((world.desired(), world.ids().len()), (2, 2));
}

#[test]
fn a_stale_reading_does_not_repeat_a_release() {
    let mut world = World::new("", 2);
    world.run(3240, 60);
    let plan = world.after(60).decide();
    assert_eq!(released(&plan), ["w1"]);
    assert_eq!(world.after(10).decide().orders, []);

    world.memory.not_done(&plan.orders[0].action, false);
    assert_eq!(released(&world.after(10).decide()), ["w1"], "a call that was refused may be made again");
}

#[test]
fn workers_that_were_never_launched_are_given_up_before_real_ones() {
    let mut world = World::new("workers = 'interruptible'\nmin = 2", 2);
    world.fleet().launch_failure = Some("InsufficientInstanceCapacity".into());
    world.after(3200).jobs(100, 0).tick();
    assert_says(&world.tick(), "8 workers could not be launched: InsufficientInstanceCapacity");
    world.jobs(0, 0).run(400, 10);
    assert_eq!((world.desired(), world.ids().len()), (2, 2));
}

#[test]
fn outdated_workers_are_replaced_even_at_min_once_that_is_safe() {
    let mut world = World::new("min = 2", 2);
    world.fleet().workers.iter_mut().for_each(|worker| worker.outdated = true);
    let plan = world.jobs(0, 1).run(600, 60);
    assert!(plan.reasons.contains(&Reason::RolloutWaits { outdated: Workers(2), because: Obstacle::QueueNotQuiet }));
    world.jobs(0, 0).run(120, 60);
    assert_eq!(world.ids(), ["w2", "w3"], "one at a time");
    world.run(120, 60);
    assert_eq!((world.ids(), world.desired()), (vec!["w3".to_owned(), "w4".to_owned()], 2));
}
