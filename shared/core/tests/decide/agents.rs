//! The handshake, from both sides.

use std::time::Duration;

use headcount_core::*;
use headcount_protocol::{AgentRecord, DRAIN_EXPIRY, Drain, Gate, Holding, Phase, Swap};

use crate::world::*;

fn world(settings: &str, workers: u32, busy: &[&str]) -> World {
    let release = if settings.contains("release") { "" } else { "release = 'when-idle'\nidle_time = '0s'" };
    let mut world = World::new(&format!("workers = 'agent'\n{release}\n{settings}"), workers);
    busy.iter().for_each(|id| world.report(id).busy = Some(1));
    world.jobs(0, busy.len() as u64);
    world
}

#[test]
fn exactly_the_idle_workers_go() {
    let mut world = world("", 4, &["w1", "w3"]);
    world.run(600, 10);
    assert_eq!(world.ids(), ["w1", "w3"]);
}

#[test]
fn a_worker_that_reports_busy_stays_though_the_queue_shows_nothing() {
    let mut world = world("min = 0", 4, &["w1", "w2", "w3", "w4"]);
    world.jobs(0, 0).run(7200, 60);
    assert_eq!(world.desired(), 4);
}

#[test]
fn an_idle_report_alone_never_ends_a_worker() {
    let mut world = world("min = 0", 1, &[]);
    for _ in 0..100 {
        assert_eq!(released(&world.after(60).tick()), [""; 0]);
    }
    let plan = world.confirm().tick();
    assert!(matches!(
        plan.actions_for(FleetId::FIRST)[..],
        [Action::Release { shrink: true, proof: Proof::Drained(_), .. }]
    ));
}

#[test]
fn returning_demand_cancels_a_drain_and_buys_nothing() {
    let mut world = world("min = 0", 1, &[]);
    world.tick();
    let plan = world.confirm().jobs(3, 0).after(10).tick();
    assert_eq!((world.worker("w1").agent.drain, world.desired()), (None, 1));
    assert!(plan.reasons.contains(&Reason::DrainCancelled { workers: Workers(1) }));
}

#[test]
fn a_drained_worker_is_not_released_while_jobs_wait_for_it() {
    let mut world = world("", 2, &["w1"]);
    world.tick();
    world.confirm().jobs(3, 1).after(10).tick();
    assert_eq!((world.worker("w2").agent.drain, world.desired()), (None, 2));
}

#[test]
fn a_drain_moves_from_a_worker_that_took_a_job_to_one_that_is_idle() {
    let mut world = world("", 2, &[]);
    world.tick();
    assert!(world.worker("w1").agent.drain.is_some());
    world.report("w1").busy = Some(1);
    world.jobs(0, 1).run(30, 10);
    assert_eq!((world.ids(), world.worker("w1").agent.drain), (vec!["w1".to_owned()], None));
}

#[test]
fn thinly_spread_jobs_are_gathered_on_fewer_workers() {
    let mut world = world("slots = 4", 3, &["w1", "w2", "w3"]);
    assert_eq!(world.run(60, 10).summary.draining, 2);
    world.report("w1").busy = Some(0);
    world.run(20, 10);
    assert_eq!(world.ids(), ["w2", "w3"]);
}

#[test]
fn the_slots_of_a_worker_that_is_being_replaced_are_not_capacity() {
    let mut world = world("slots = 4", 1, &["w1"]);
    world.worker("w1").outdated = true;
    world.tick();
    world.jobs(3, 1).after(10).tick();
    assert_eq!(world.ids(), ["w1", "w2"]);

    world.jobs(0, 1).run(3600, 60);
    assert!(world.worker("w1").agent.drain.is_some_and(|drain| time::since(drain.at, t0()).is_zero()));
    world.report("w1").busy = Some(0);
    world.jobs(0, 0).run(20, 10);
    assert_eq!((world.ids(), world.desired()), (vec!["w2".to_owned()], 1));
}

#[test]
fn minute_55_asks_in_the_window_and_gives_up_at_its_end() {
    let mut world = world("release = 'minute-55'\nmin = 0", 1, &[]);
    assert_eq!(world.run(3290, 10).summary.draining, 0);
    assert!(world.after(10).tick().summary.handshaking);
    let plan = world.confirm().after(240).tick();
    assert_eq!((world.worker("w1").agent.drain, world.desired()), (None, 1));
    assert_says(&plan, "w1 missed its release window");
}

#[test]
fn a_silent_agent_is_neither_idle_nor_capacity() {
    let mut world = world("min = 0", 1, &[]);
    world.silent.push("w1");
    world.after(600);
    let plan = world.run(7200, 60);
    assert_eq!((world.desired(), plan.summary.stuck_surplus), (1, 1));
    world.jobs(1, 0).tick();
    assert_eq!(world.ids(), ["w1", "w2"]);
}

#[test]
fn unreadable_reports_release_nothing() {
    let mut world = world("min = 0", 3, &[]);
    world.seen.work = Some(Err(Failure::uncertain("timed out")));
    world.fleet().workers.iter_mut().for_each(|worker| worker.agent = AgentRecord::default());
    assert_says(&world.run(7200, 60), "the workers' reports cannot be read");
    assert_eq!(world.desired(), 3);
}

#[test]
fn a_commit_of_unknown_outcome_is_left_to_settle_and_then_mended() {
    let mut world = world("", 2, &[]);
    world.worker("w1").agent.drain = Some(Drain::committed(t0()));
    world.tick();
    assert_eq!(world.run(110, 10).orders, []);
    world.jobs(20, 0).after(10).tick();
    assert_eq!((world.worker("w1").agent.drain, world.desired()), (None, 2));
}

#[test]
fn a_volunteer_goes_at_once_but_never_below_min() {
    let mut world = world("release = 'minute-55'", 2, &[]);
    for id in ["w1", "w2"] {
        world.worker(id).agent.drain = Some(Drain { phase: Phase::Confirmed, at: t0(), volunteer: true });
    }
    assert_says(&world.tick(), "w1 goes: it is surplus and asked to be retired");
    assert_eq!((world.desired(), world.worker("w2").agent.drain), (1, None));
}

#[test]
fn the_marker_file_exempts_a_worker() {
    let mut world = world("min = 0", 2, &[]);
    world.report("w1").exempt = true;
    assert_eq!(obstacle(&world.run(600, 10)), Some(Obstacle::Exempt));
    assert_eq!(world.ids(), ["w1"]);
}

#[test]
fn a_worker_that_never_comes_up_is_reported_and_replaced() {
    let mut world = world("min = 0", 0, &[]);
    world.slow_boot = true;
    world.jobs(1, 0).run(900, 60);
    assert_eq!(world.ids(), ["w1"]);
    world.slow_boot = false;
    assert_says(&world.after(60).tick(), "1 worker not counted, having not come up within 15m");
    assert_eq!((world.ids(), world.desired()), (vec!["w2".to_owned()], 1));
}

#[test]
fn a_broken_image_is_retried_at_a_bounded_rate_and_size() {
    let mut world = world("min = 0\nmax = 100", 0, &[]);
    world.slow_boot = true;
    for _ in 0..6 * 60 {
        world.jobs(50, 0).after(60).tick();
        assert!(world.desired() <= 10);
    }
    let launches: u32 = world.ids().last().unwrap()[1..].parse().unwrap();
    assert!((11..=10 + 6 * 40).contains(&launches), "{launches}");
}

#[test]
fn a_worker_with_no_agent_is_spared_while_it_may_hold_a_job() {
    let mut world = world("", 1, &[]);
    world.worker("w1").agent.report = None;
    assert_says(&world.jobs(0, 1).run(3600, 60), "more jobs are running than the workers report");
    assert_eq!(released(&world.jobs(0, 0).after(10).tick()), [""; 0], "one empty reading is not enough");
    world.run(600, 60);
    assert_eq!(world.ids(), ["w2"]);
}

#[test]
fn a_termination_that_we_did_not_start_waits_for_the_job() {
    let mut world = world("", 1, &["w1"]);
    world.worker("w1").state = WorkerState::Leaving;
    let extended = (0..60).filter(|_| {
        world
            .confirm()
            .after(60)
            .tick()
            .actions_for(FleetId::FIRST)
            .contains(&Action::ExtendLeave { worker: "w1".into() })
    });
    assert_eq!(extended.count(), 20);
    world.report("w1").busy = Some(0);
    world.jobs(0, 0).run(10, 10);
    assert_eq!(world.ids(), ["w2"]);
}

#[test]
fn a_leaving_worker_with_no_agent_is_held_while_it_may_have_a_job() {
    let mut world = world("", 1, &["w1"]);
    (world.worker("w1").state, world.worker("w1").agent.report) = (WorkerState::Leaving, None);
    world.run(600, 60);
    assert_eq!(world.ids(), ["w1", "w2"]);
    world.jobs(0, 0).tick();
    assert_eq!(world.ids(), ["w2"]);
}

#[test]
fn a_manual_scale_in_goes_through_a_drain() {
    let mut world = world("release = 'minute-55'", 4, &["w1"]);
    world.tick();
    world.fleet().desired = 2;
    world.run(20, 10);
    assert_eq!((world.ids(), world.desired()), (vec!["w1".to_owned(), "w4".to_owned()], 2));
}

#[test]
fn a_fleet_that_removes_its_last_worker_drains_that_one() {
    let mut world = world("", 3, &["w3"]);
    (world.fleet().victims, world.fleet().controls) = (Victims::Last, None);
    world.run(600, 10);
    assert_eq!(world.desired(), 3);
    world.report("w3").busy = Some(0);
    world.jobs(0, 0).run(60, 10);
    assert_eq!(world.ids(), ["w1"]);
}

fn gate_with(phase: Phase) -> (Gate, Drain) {
    let (mut gate, drain) = (Gate::default(), Drain { phase, ..Drain::asked(t0()) });
    gate.saw(&AgentRecord { drain: Some(drain), ..AgentRecord::default() }, Duration::ZERO);
    (gate, drain)
}

#[test]
fn the_gate_is_closed_until_it_has_seen_no_drain() {
    assert!(!Gate::default().is_open());
    let (mut gate, _) = gate_with(Phase::Asked);
    assert!(!gate.is_open());
    gate.saw(&AgentRecord::default(), Duration::ZERO);
    assert!(gate.is_open());
}

#[test]
fn the_gate_confirms_only_when_it_holds_nothing() {
    let (gate, drain) = gate_with(Phase::Asked);
    assert_eq!(gate.next_swap(Holding { work: true, ..Holding::default() }, t0(), Duration::ZERO), None);
    let confirmed = Some(Drain { phase: Phase::Confirmed, ..drain });
    assert_eq!(
        gate.next_swap(Holding::default(), t0(), Duration::ZERO),
        Some(Swap { from: Some(drain), to: confirmed })
    );
}

#[test]
fn a_drain_expires_unless_it_was_committed() {
    let late = DRAIN_EXPIRY + Duration::from_secs(1);
    let (gate, drain) = gate_with(Phase::Confirmed);
    assert_eq!(gate.next_swap(Holding::default(), t0(), late), Some(Swap { from: Some(drain), to: None }));
    assert_eq!(gate_with(Phase::Committed).0.next_swap(Holding::default(), t0(), late), None);
}
