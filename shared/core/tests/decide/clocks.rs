//! Clocks that are wrong, are set back or jump ahead.

use std::time::Duration;

use headcount_core::*;
use headcount_protocol::Drain;

use crate::plant::*;
use crate::world::*;

const DAY: Duration = Duration::from_secs(86_400);

fn tick_a_day_ahead(world: &mut World) -> Plan {
    world.now += DAY;
    let plan = world.tick();
    world.now -= DAY;
    plan
}

#[test]
fn one_tick_a_day_ahead_freezes_no_rule() {
    for rule in ["'steps'", "'item-age', max_age = '30s', calm_time = '1m'", "'add-remove', length = 2"] {
        let mut world = World::new(&format!("rule = {{ kind = {rule} }}"), 1);
        world.jobs(5, 20).run(60, 60);
        tick_a_day_ahead(&mut world);
        world.fleet().workers.iter_mut().for_each(|worker| worker.launched = Some(t0()));
        let size = world.desired();
        world.run(180, 60);
        assert!(world.desired() > size, "{rule}");
    }
}

#[test]
fn one_tick_a_day_ahead_freezes_no_release() {
    for workers in ["unknown", "interruptible", "agent"] {
        let mut world = World::new(&format!("workers = '{workers}'\nrelease = 'when-idle'"), 3);
        world.jobs(30, 0).tick();
        world.jobs(0, 0);
        tick_a_day_ahead(&mut world);
        world.run(360, 10);
        assert_eq!(world.desired(), 1, "{workers}");
    }
}

#[test]
fn one_tick_a_day_ahead_teaches_no_job_time() {
    let mut plant = Plant::new("wait = '2m', job_time = '20s'", "agent");
    (0..60).for_each(|_| drop(plant.send(2, 20).run(10)));
    tick_a_day_ahead(&mut plant.world);
    let job_time = plant.send(2, 20).run(10).summary.service.unwrap().job_time_s.unwrap();
    assert!(job_time < 30.0, "{job_time}");
}

#[test]
fn a_step_of_the_clock_settles_no_call_early_or_late() {
    for is_ahead in [true, false] {
        let mut world = World::new("workers = 'agent'", 2);
        world.jobs(20, 0).tick();
        world.worker("w1").agent.drain = Some(Drain::committed(t0()));
        world.now = if is_ahead { t0() + DAY } else { t0() - DAY };
        world.run(110, 10);
        assert!(world.worker("w1").agent.drain.is_some());
        world.run(20, 10);
        assert_eq!(world.worker("w1").agent.drain, None);
    }
}

#[test]
fn an_agent_is_alive_while_its_report_changes_whatever_its_clock_says() {
    for its_start in [t0() - DAY, t0() + DAY] {
        let mut world = World::new("workers = 'agent'", 1);
        world.silent.push("w1");
        world.jobs(1, 0);
        for tick in 0..60 {
            world.report("w1").at = its_start + Duration::from_secs(10 * tick);
            world.after(10).tick();
        }
        let worker = world.worker("w1").clone();
        assert_eq!((world.ids().len(), world.memory.is_silent(&worker, world.now)), (1, false));
        assert_says(&world.run(190, 10), "a silent worker may be busy");
        assert!(world.memory.is_silent(&worker, world.now));
    }
}

#[test]
fn calls_settle_under_a_schedule_that_is_far_slower_than_the_interval() {
    let mut world = World::new("workers = 'agent'", 2);
    world.jobs(20, 0).tick();
    world.worker("w1").agent.drain = Some(Drain::committed(t0()));
    world.run(1800, 900);
    assert_eq!(world.worker("w1").agent.drain, None);
}

#[test]
fn a_clock_that_is_far_behind_the_fleets_still_finds_the_end_of_an_hour() {
    let mut world = World::new("", 2);
    world.now -= DAY;
    world.run(3600, 60);
    assert_eq!(world.desired(), 1);
}
