//! Guards, which count nothing, and whose stop signal cannot be taken back.

use headcount_core::*;

use crate::plant::*;
use crate::world::*;

fn guarded(settings: &str, workers: u32) -> World {
    let mut world = World::new(&format!("workers = 'agent'\n{settings}"), workers);
    world.fleet().workers.iter_mut().flat_map(|worker| &mut worker.agent.report).for_each(|report| report.busy = None);
    world
}

fn drains(plan: &Plan) -> usize {
    plan.actions().filter(|action| matches!(action, Action::Drain { .. })).count()
}

#[test]
fn no_guard_is_signalled_while_jobs_wait() {
    for rule in ["'wait-target', wait = '10m', job_time = '1s'", "'queue-size'", "'ratios'"] {
        // The queue shows the running jobs, shows none as they are acknowledged first, or cannot tell.
        for running in [Some(3), Some(0), None] {
            let mut world = guarded(&format!("rule = {{ kind = {rule} }}\nrelease = 'when-idle'\nidle_time = '0s'"), 3);
            world.jobs(1, 0).queue().running = running;
            for _ in 0..60 {
                assert_eq!(drains(&world.after(10).tick()), 0, "{rule}, {running:?}");
            }
        }
    }
}

#[test]
fn a_guard_is_signalled_only_for_a_surplus_that_has_lasted() {
    let mut world = guarded("rule = { kind = 'wait-target', wait = '10m' }", 3);
    for _ in 0..20 {
        assert_eq!(world.jobs(0, 3).after(10).tick().summary.draining, 0);
        assert_eq!(world.jobs(0, 1).after(10).run(40, 10).summary.draining, 0);
    }
    assert!(world.run(60, 10).summary.draining > 0);
}

#[test]
fn a_guards_zeros_are_not_learned() {
    for hides_running in [false, true] {
        let [guarded, without_agents] = ["agent", "interruptible"].map(|workers| {
            let mut plant = Plant::new("wait = '2m', job_time = '2s'", workers);
            (plant.guarded, plant.hides_running) = (true, hides_running);
            let mut rng = fastrand::Rng::with_seed(1);
            let plan = (0..360).map(|_| plant.send(rng.usize(15..35), 2).run(10)).last().unwrap();
            assert!(plan.summary.waiting < Some(600), "{workers}: {}", why(&plan));
            (plan.summary.service.unwrap().job_time_s.unwrap(), plant.largest_size)
        });
        let is_alike = guarded.0 < 2.0 * without_agents.0 && guarded.1 < 2 * without_agents.1;
        assert!(is_alike && guarded.0 < 30.0, "{guarded:?}, and {without_agents:?} from the counts alone");
    }
}

#[test]
fn guarded_workers_on_a_queue_that_hides_running_jobs_are_not_taken_for_idle() {
    let mut world = guarded("rule = { kind = 'wait-target', wait = '2m', job_time = '2s' }\nmax = 6", 6);
    for tick in 0..60 {
        world.jobs(1128 + tick % 3, 0).queue().running = None;
        let plan = world.after(10).tick();
        assert!(drains(&plan) == 0 && stall(&plan).is_none(), "{}", why(&plan));
    }
}
