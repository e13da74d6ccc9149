//! The right worker goes: never one that works in place of one that does not.

use std::time::Duration;

use headcount_core::*;
use headcount_protocol::{Drain, Phase};

use crate::world::*;

const AT_ONCE: &str = "release = 'when-idle'\nidle_time = '0s'";

fn fleet_of(victims: Victims, settings: &str, workers: u32) -> World {
    let mut world = World::new(&format!("fleet = {{ kind = 'custom', name = 'f' }}\n{AT_ONCE}\n{settings}"), workers);
    let fleet = world.fleet();
    (fleet.victims, fleet.controls, fleet.owner) = (victims, None, Owner::Unmarkable);
    fleet.workers.iter_mut().for_each(|worker| worker.protected = None);
    world
}

fn break_pod(world: &mut World, id: &str) {
    let worker = world.worker(id);
    (worker.state, worker.trouble) = (WorkerState::Booting, Some("ImagePullBackOff".into()));
    worker.agent.report = None;
}

#[test]
fn a_ready_worker_does_not_go_in_place_of_a_booting_one() {
    for workers in ["agent", "interruptible", "unknown"] {
        for victims in [Victims::Named, Victims::Any] {
            let mut world = fleet_of(victims, &format!("workers = '{workers}'"), 2);
            (world.worker("w2").state, world.worker("w2").agent.report) = (WorkerState::Booting, None);
            let plan = world.run(300, 10);
            assert_eq!((world.desired(), obstacle(&plan)), (2, Some(Obstacle::Booting)), "{workers}, {victims:?}");
            assert_eq!(world.worker("w1").agent.drain, None);
        }
    }
}

#[test]
fn without_agents_a_worker_that_may_still_be_booting_goes_first() {
    let mut world = World::new(&format!("{AT_ONCE}\nworkers = 'interruptible'"), 1);
    world.run(600, 60);
    world.jobs(20, 0).tick();
    world.jobs(0, 0).after(10).tick();
    assert_eq!(world.ids(), ["w1"]);
}

#[test]
fn what_cannot_work_goes_first_and_the_reason_gives_the_cause() {
    for (workers, victims) in [("unknown", Victims::Named), ("agent", Victims::Named), ("unknown", Victims::Last)] {
        let mut world = fleet_of(victims, &format!("workers = '{workers}'"), 8);
        ["w4", "w5", "w6", "w7", "w8"].iter().for_each(|id| break_pod(&mut world, id));
        let plan = world.tick();
        assert_says(&plan, "5 workers cannot work: ImagePullBackOff");
        assert_eq!(plan.summary.not_working, 5);
        world.run(600, 10);
        assert_eq!(world.desired(), 1, "{workers}, {victims:?}");
        assert_eq!(world.fleet().workers[0].trouble, None);
    }
}

#[test]
fn a_fleet_in_which_nothing_works_still_shrinks() {
    for victims in [Victims::Named, Victims::Last, Victims::Any] {
        let mut world = fleet_of(victims, "min = 0", 3);
        ["w1", "w2", "w3"].iter().for_each(|id| break_pod(&mut world, id));
        world.run(300, 10);
        assert_eq!(world.desired(), 0, "{victims:?}");
    }
}

#[test]
fn an_agent_that_cannot_reach_its_queue_is_no_capacity() {
    let mut world = World::new("workers = 'agent'", 1);
    world.report("w1").trouble = Some("sqs:ReceiveMessage is denied".into());
    assert_says(&world.jobs(1, 0).tick(), "1 worker cannot work: sqs:ReceiveMessage is denied");
    assert_eq!(world.ids(), ["w1", "w2"]);
}

#[test]
fn a_group_that_launches_before_it_terminates_keeps_its_healthy_worker() {
    for trouble in [Some("Unhealthy".to_owned()), None] {
        let mut world = World::new("min = 2\nworkers = 'interruptible'", 2);
        world.run(600, 60);
        world.worker("w2").trouble = trouble;
        let launched = Some(world.now);
        world.fleet().workers.push(Worker {
            id: "new".into(),
            state: WorkerState::Booting,
            launched,
            ..Worker::default()
        });
        world.run(120, 10);
        assert_eq!(world.desired(), 2);
        assert!(world.ids().contains(&"w1".to_owned()) && world.ids().contains(&"new".to_owned()), "{:?}", world.ids());

        world.worker("new").state = WorkerState::InService;
        world.run(600, 10);
        assert_eq!((world.desired(), world.ids().len()), (2, 2), "an excess that lasts is ended");
    }
}

#[test]
fn an_unhealthy_worker_above_the_size_does_not_lower_it() {
    let mut world = World::new("workers = 'self-protecting'\nidle_time = '0s'", 3);
    (world.fleet().desired, world.worker("w3").trouble) = (1, Some("Unhealthy".into()));
    world.run(60, 10);
    assert_eq!(world.desired(), 1);
}

#[test]
fn the_boot_deadline_runs_from_when_a_worker_joined() {
    let mut world = World::new("workers = 'agent'\nmin = 0", 0);
    world.run(7200, 60);
    world.slow_boot = true;
    world.jobs(1, 0).tick();
    world.worker("w1").launched = Some(t0());
    assert_eq!(world.run(900, 60).summary.not_working, 0);
    assert_says(&world.after(60).tick(), "w1 goes: it never came up");
}

#[test]
fn agents_that_never_report_cost_one_more_worker_and_are_flagged() {
    let mut world = World::new("workers = 'agent'\nmin = 6", 0);
    world.slow_boot = true;
    for minute in 0..6 * 60 {
        let plan = world.after(60).tick();
        assert!(world.desired() <= 7 && (minute < 20 || plan.summary.not_working >= 5), "{}", why(&plan));
    }
    let launches: u32 = world.ids().last().unwrap()[1..].parse().unwrap();
    assert!(launches <= 7 + 6 * 4, "{launches}");
}

#[test]
fn a_new_worker_with_an_old_id_does_not_inherit_the_drain() {
    for is_answered in [true, false] {
        let mut world = fleet_of(Victims::Last, "workers = 'agent'", 2);
        world.tick();
        let plan = world.confirm().after(10).decide();
        assert_eq!(released(&plan), ["w2"]);
        if is_answered {
            world.memory.done(&plan.orders[0].action);
        }
        // It was committed and ended, and a job has brought its name back.
        let commit = Drain::committed(world.now);
        world.worker("w2").agent.drain = Some(commit);
        world.silent.push("w2");
        world.worker("w2").launched = Some(world.after(5).now);
        let plan = world.jobs(20, 0).after(5).tick();
        assert_eq!(world.worker("w2").agent.drain, (!is_answered).then_some(commit), "a late call could end it");
        assert_eq!(plan.summary.booting, u32::from(is_answered), "the report is its forerunner's");
    }
}

#[test]
fn a_fleet_that_picks_its_victims_shrinks_only_with_every_agent_drained() {
    let mut world = fleet_of(Victims::Any, "workers = 'agent'", 3);
    // A guard's worker that acknowledges first: neither the queue nor the report shows its job.
    world.report("w3").busy = None;
    let plan = world.run(1800, 10);
    assert_eq!((world.desired(), obstacle(&plan)), (3, Some(Obstacle::NotAllDrained)));

    world.report("w3").busy = Some(0);
    assert_eq!(world.confirm().after(10).decide().resize_to(), Some(1));
    world.fleet().desired = 1;
    assert_eq!(world.jobs(1, 0).after(10).decide().orders, [], "the fleet has yet to pick");
    world.fleet().workers.truncate(1);
    world.after(10).tick();
    assert_eq!(world.worker("w1").agent.drain, None);
}

#[test]
fn a_fleet_that_something_keeps_growing_back_is_left_to_it() {
    let mut world = fleet_of(Victims::Any, "workers = 'interruptible'\nmin = 0", 5);
    let mut shrinks = 0;
    for _ in 0..50 {
        shrinks += world.after(60).tick().actions_for(FleetId::FIRST).len();
        world.fleet().desired = 5;
    }
    assert_eq!((shrinks, obstacle(&world.tick())), (3, Some(Obstacle::Contested)));
}

#[test]
fn the_hook_is_held_for_a_busy_worker_whatever_else_happens() {
    let paused = |world: &mut World| world.seen.pause = Some(Pause::default());
    let silent = |world: &mut World| world.silent.push("w1");
    let no_agent = |world: &mut World| world.worker("w1").agent.report = None;
    for change in [paused, silent, no_agent] {
        let mut world = World::new("workers = 'agent'", 1);
        world.report("w1").busy = Some(1);
        world.jobs(0, 1).tick();
        world.worker("w1").state = WorkerState::Leaving;
        change(&mut world);
        world.run(1200, 60);
        let mut plans = (0..5).map(|_| world.after(60).tick());
        assert!(
            plans.any(|plan| plan.actions_for(FleetId::FIRST).contains(&Action::ExtendLeave { worker: "w1".into() }))
        );
    }
}

#[test]
fn the_hook_outlasts_a_change_of_workers_while_it_holds_one() {
    let mut world = World::new("workers = 'agent'", 2);
    world.tick();
    (world.pool, world.seen.work) = (pool("workers = 'unknown'"), None);
    world.worker("w1").state = WorkerState::Leaving;
    let plan = world.jobs(0, 1).run(3600, 60);
    assert_eq!(plan.actions_for(FleetId::FIRST), [Action::ExtendLeave { worker: "w1".into() }]);
    assert!(world.fleet().controls.as_ref().unwrap().drain_hook);
    world.jobs(0, 0).run(180, 60);
    assert!(!world.fleet().controls.as_ref().unwrap().drain_hook);
}

#[test]
fn a_failed_reading_recalls_no_drain() {
    let mut world = World::new("workers = 'agent'\nrelease = 'when-idle'\nslots = 4", 2);
    ["w1", "w2"].iter().for_each(|id| world.report(id).busy = Some(1));
    assert_eq!(world.jobs(0, 2).run(320, 10).summary.draining, 1);
    world.seen.queues[0] = Err(Failure::uncertain("timed out"));
    world.after(10).tick();
    assert_eq!(world.jobs(0, 2).run(20, 10).summary.draining, 1);
    assert_eq!(world.worker("w1").agent.drain.map(|drain| drain.phase), Some(Phase::Asked));
}

#[test]
fn drains_that_keep_being_recalled_are_asked_for_ever_less_often() {
    let mut world = World::new(&format!("{AT_ONCE}\nworkers = 'agent'\nmin = 0"), 1);
    let mut asked = 0;
    for tick in 0..600 {
        world.jobs(tick % 2, 0).after(3).tick();
        asked += u32::from(world.worker("w1").agent.drain.is_some());
    }
    assert_eq!(asked, 2);
    let plan = world.jobs(0, 0).after(3).tick();
    assert_eq!(obstacle(&plan), Some(Obstacle::Unsteady(Duration::from_secs(30))));
    world.run(40, 10);
    assert_eq!(world.desired(), 0);
}

#[test]
fn a_new_worker_with_an_old_id_is_not_ready_on_its_forerunners_report() {
    let mut world = fleet_of(Victims::Last, "workers = 'agent'\nmin = 2", 2);
    world.silent.push("w1");
    // Its clock is ahead, so its last report is dated after the next launch.
    world.report("w1").at = t0() + Duration::from_secs(30);
    world.worker("w1").state = WorkerState::Out;
    world.decide();
    let old = world.fleet().workers.remove(0);
    let launched = Some(world.after(10).now);
    world.decide();
    world.fleet().workers.insert(0, Worker { state: WorkerState::InService, launched, ..old });
    assert_eq!(world.after(10).decide().summary.booting, 1);
}

#[test]
fn a_gap_among_numbered_workers_is_not_closed_by_ending_the_last() {
    let mut world = fleet_of(Victims::Last, "workers = 'agent'", 3);
    world.report("w3").busy = None;
    world.run(600, 10);
    world.fleet().workers.remove(0);
    assert_eq!(world.after(10).decide().resize_to(), None);

    world.fleet().launch_failure = Some("exceeded quota".into());
    world.run(600, 10);
    assert_eq!(world.desired(), 3, "w3 may be busy");
    world.report("w3").busy = Some(0);
    world.run(60, 10);
    assert_eq!(world.desired(), 1);
}

#[test]
fn an_unhealthy_worker_that_is_already_replaced_does_not_count_toward_a_limit() {
    let mut world = World::new(&format!("{AT_ONCE}\nworkers = 'interruptible'"), 6);
    (world.fleet().desired, world.worker("w1").trouble) = (5, Some("Unhealthy".into()));
    world.budget = Some(Workers(2));
    world.tick();
    assert_eq!((world.desired(), world.ids().len()), (1, 1));
}

#[test]
fn a_worker_from_a_warm_pool_that_is_first_seen_after_a_gap_still_has_its_boot() {
    let mut world = World::new("workers = 'agent'\nmin = 0", 0);
    world.run(7200, 60);
    world.after(3600).slow_boot = true;
    world.apply(&[Action::Resize { from: 0, to: 1, if_quiet: false }]);
    world.worker("w1").launched = Some(t0());
    assert_eq!(world.jobs(1, 0).run(600, 60).summary.not_working, 0);
}

#[test]
fn pods_that_wait_for_a_node_get_no_stand_ins_and_are_not_remade() {
    let mut world = fleet_of(Victims::Named, "workers = 'agent'\nmax = 50", 8);
    ["w5", "w6", "w7", "w8"].iter().for_each(|id| break_pod(&mut world, id));
    let before = world.ids();
    world.jobs(80, 4).run(110, 10);
    assert_eq!(world.ids(), before);
}
