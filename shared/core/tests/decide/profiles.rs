//! What profiles let the scaler buy and the agents take.

use std::time::Duration;

use headcount_core::*;
use headcount_protocol::{CAP_EXPIRY, Gate};
use proptest::prelude::*;

use crate::properties::seeded;
use crate::world::*;

const ONE_QUEUE: &str = "queues = [{ kind = 'custom', name = 'jobs', profile = 'a' }]\nmin = 0";
const ALWAYS: &str = "start = '0:00', end = '24:00'";

/// What the worker's agent would allow now, as (share, limit).
fn allowed(world: &mut World, id: &str, queue: &str) -> (u32, u32) {
    let mut gate = Gate::default();
    gate.saw(&world.worker(id).agent, Duration::ZERO);
    let allowance = gate.allowance(queue, world.now, Duration::ZERO);
    (allowance.share, allowance.limit)
}

/// Every agent reports that it has seen its grant.
fn acknowledge(world: &mut World) -> &mut World {
    for record in world.fleet().workers.iter_mut().map(|worker| &mut worker.agent) {
        record.report.as_mut().unwrap().grant = record.grant.as_ref().map_or(0, |grant| grant.serial);
    }
    world
}

fn sum(world: &mut World, queue: &str) -> (u32, u32) {
    world.ids().iter().map(|id| allowed(world, id, queue)).fold((0, 0), |a, b| (a.0 + b.0, a.1.saturating_add(b.1)))
}

#[test]
fn a_closed_queue_asks_for_no_workers_and_says_until_when() {
    for workers in ["unknown", "agent"] {
        let profile =
            "[profiles.a]\ntime_zone = 'Europe/London'\nperiods = [{ days = 'mon', start = '22:00', end = '6:00' }]";
        let mut world = World::new(&format!("{ONE_QUEUE}\nworkers = '{workers}'\n{profile}"), 0);
        let plan = world.jobs(50, 0).tick();
        assert_says(&plan, "50 jobs held back: profile a is closed until Mon 22:00 Europe/London");
        assert_eq!((world.desired(), plan.summary.held, plan.summary.age_s), (0, 50, Some(0.0)));
        world.after(10 * 3600).tick();
        assert_eq!(world.desired(), 5);
    }
}

#[test]
fn no_periods_or_a_disabled_group_is_closed() {
    let disabled = format!("periods = [{{ {ALWAYS} }}]\nnode_group = 'g'\n[node_groups.g]\nenabled = false");
    for profile in ["", &disabled] {
        let mut world = World::new(&format!("{ONE_QUEUE}\nworkers = 'agent'\n[profiles.a]\n{profile}"), 1);
        assert_says(&world.jobs(50, 0).tick(), "is closed and never opens");
        assert_eq!((world.desired(), allowed(&mut world, "w1", "jobs")), (1, (0, 0)));
    }
}

#[test]
fn no_worker_is_bought_that_a_cap_would_leave_unused() {
    for (workers, caps, want) in [
        ("agent", "max_cluster_threads = 10", 3),
        ("agent", "max_cluster_threads = 10, max_node_threads = 2", 5),
        ("unknown", "max_cluster_threads = 10", 2),
    ] {
        let settings =
            format!("{ONE_QUEUE}\nslots = 4\nworkers = '{workers}'\n[profiles.a]\nperiods = [{{ {ALWAYS}, {caps} }}]");
        let mut world = World::new(&settings, 0);
        world.jobs(900, 0).run(60, 10);
        assert_eq!(world.desired(), want, "{workers}, {caps}");
    }
}

#[test]
fn a_grant_ends_with_its_period_even_if_the_scaler_is_dead() {
    let profile = "[profiles.a]\nperiods = [{ start = '11:00', end = '13:00', max_node_threads = 3 }]";
    let mut world = World::new(&format!("{ONE_QUEUE}\nslots = 4\nworkers = 'agent'\n{profile}"), 1);
    world.jobs(9, 0).tick();
    assert_eq!(allowed(world.after(3599), "w1", "jobs"), (3, 3));
    assert_eq!(allowed(world.after(1), "w1", "jobs"), (0, 0));
}

#[test]
fn a_pause_does_not_keep_a_period_from_opening() {
    let profile = "[profiles.a]\nperiods = [{ start = '13:00', end = '14:00' }]";
    let mut world = World::new(&format!("{ONE_QUEUE}\nworkers = 'agent'\n{profile}"), 1);
    world.seen.pause = Some(Pause::default());
    world.jobs(900, 0).run(3600, 60);
    assert_eq!((allowed(&mut world, "w1", "jobs").0, world.desired()), (1, 1));
}

fn grouped(group: &str, workers: u32) -> World {
    let profile = format!("[profiles.a]\nnode_group = 'g'\nperiods = [{{ {ALWAYS} }}]\n[node_groups.g]\n{group}");
    World::new(&format!("{ONE_QUEUE}\nworkers = 'agent'\n{profile}"), workers)
}

fn label_as_ui(world: &mut World, id: &str) {
    world.worker(id).labels = Some(Box::new(Labels {
        name: Some("ui-7".into()),
        zone: Some("eu-west-1a".into()),
        instance_type: Some("t3.small".into()),
        tags: [("role".into(), "ui".into())].into(),
    }));
}

#[test]
fn a_group_selects_by_id_name_tag_zone_or_type() {
    for selector in [
        "id = 'w1'",
        "name = 'ui-*'",
        "tag = 'role=ui'",
        "tag = 'role'",
        "zone = 'eu-west-1a'",
        "instance_type = 't3.small'",
    ] {
        for (list, expected) in [("include", [true, false]), ("exclude", [false, true])] {
            let mut world = grouped(&format!("{list} = [{{ {selector} }}]"), 2);
            label_as_ui(&mut world, "w1");
            world.jobs(1, 0).tick();
            assert_eq!(["w1", "w2"].map(|id| allowed(&mut world, id, "jobs").1 > 0), expected, "{list} {selector}");
        }
    }
}

#[test]
fn a_worker_whose_labels_are_unknown_is_not_let_in() {
    let mut world = grouped("exclude = [{ tag = 'role=ui' }]", 1);
    world.worker("w1").labels = None;
    world.jobs(1, 0).tick();
    assert_eq!(allowed(&mut world, "w1", "jobs"), (0, 0));
}

#[test]
fn excluded_workers_are_not_capacity_and_new_ones_join() {
    let mut world = grouped("exclude = [{ tag = 'role=ui' }]", 2);
    ["w1", "w2"].iter().for_each(|id| label_as_ui(&mut world, id));
    world.jobs(50, 0).run(30, 10);
    assert_eq!(world.desired(), 7);
}

#[test]
fn a_fleet_that_cannot_join_the_group_is_not_grown() {
    for (group, most) in [
        ("include = [{ id = 'elsewhere' }]", 0),
        ("include = [{ zone = 'far-1a' }]", 3),
        ("include = [{ instance_type = 'g5.xlarge' }]", 1),
    ] {
        let mut world = grouped(group, 0);
        assert_says(&world.jobs(900, 0).run(7200, 60), "no worker of this fleet is in the node group");
        assert_eq!((world.desired(), world.ids().last().cloned()), (most, (most > 0).then(|| format!("w{most}"))));
    }
}

#[test]
fn slots_are_shared_by_weight_and_an_unused_share_goes_to_the_others() {
    let queues = "queues = [{ kind = 'custom', name = 'a', weight = 3 }, { kind = 'custom', name = 'b' }]";
    for (second, shares) in [(10_000, (9, 3)), (2, (10, 2)), (0, (12, 0))] {
        let mut world = World::new(&format!("{queues}\nworkers = 'agent'\nslots = 4\nmax = 3"), 3);
        world.jobs(10_000, 0).seen.queues[1] = Ok(QueueReading::counts(second, 0));
        world.tick();
        assert_eq!((sum(&mut world, "a").0, sum(&mut world, "b").0), shares);
        assert!(sum(&mut world, "b").1 >= 12, "a new job of b need not wait for a tick");
        assert_eq!(world.after(10).tick().orders, [], "a steady state writes nothing");
    }
}

fn capped(cap: u32, workers: u32) -> World {
    let profile = format!("[profiles.a]\nperiods = [{{ {ALWAYS}, max_cluster_threads = {cap} }}]");
    let mut world =
        World::new(&format!("{ONE_QUEUE}\nworkers = 'agent'\nslots = 4\nrelease = 'minute-55'\n{profile}"), workers);
    world.jobs(900, 0).tick();
    acknowledge(&mut world);
    world
}

#[test]
fn a_dead_agents_slots_are_handed_on_only_when_its_jobs_are_surely_over() {
    let mut world = capped(4, 2);
    assert_eq!((allowed(&mut world, "w1", "jobs").1, allowed(&mut world, "w2", "jobs").1), (4, 0));
    world.silent.push("w1");
    world.jobs(900, 4).run(600, 10);
    assert_eq!(allowed(&mut world, "w2", "jobs").1, 0);
    world.jobs(900, 0).run(10, 10);
    assert_eq!((allowed(&mut world, "w1", "jobs").1, allowed(&mut world, "w2", "jobs").1), (0, 4));
}

#[test]
fn an_agent_that_is_out_of_touch_starts_nothing_under_a_cluster_cap() {
    let (mut world, mut gate) = (capped(4, 1), Gate::default());
    gate.saw(&world.worker("w1").agent, Duration::ZERO);
    assert_eq!(gate.allowance("jobs", world.now, CAP_EXPIRY).limit, 4);
    assert_eq!(gate.allowance("jobs", world.now, CAP_EXPIRY + Duration::from_secs(1)).limit, 0);
}

proptest! {
    #![proptest_config(seeded(200))]

    /// Agents see grants late, report late, and use all that they are allowed; writes are lost; workers drain.
    #[test]
    fn the_cluster_cap_holds_whatever_the_order(
        cap in 1u32..12,
        steps in prop::collection::vec((0usize..4, 0u8..6, any::<u8>()), 1..120),
    ) {
        let mut world = capped(cap, 4);
        let (mut gates, mut running) = (vec![Gate::default(); 4], [0u32; 4]);
        for (index, step, dice) in steps {
            let id = format!("w{}", index + 1);
            match step {
                0 => gates[index].saw(&world.worker(&id).agent, Duration::ZERO),
                1 => running[index] = running[index].max(gates[index].allowance("jobs", world.now, Duration::ZERO).limit),
                2 => running[index] = running[index].saturating_sub(u32::from(dice % 5)),
                3 => {
                    let report = world.report(&id);
                    (report.grant, report.busy) = (gates[index].grant_serial(), Some(running[index]));
                    (report.in_use, report.stopping) = ([("a".into(), running[index])].into(), dice % 3 == 0);
                }
                _ => {
                    let plan = world.jobs(u64::from(dice % 16), running.iter().sum::<u32>().into()).decide();
                    let grants = plan.actions_for(FleetId::FIRST).into_iter().filter(|action| matches!(action, Action::Grant { .. }));
                    let landed: Vec<_> = grants.enumerate().filter(|(n, _)| dice >> (4 + n % 4) & 1 == 1).map(|it| it.1).collect();
                    world.apply(&landed);
                }
            }
            prop_assert!(running.iter().sum::<u32>() <= cap && running.iter().all(|&jobs| jobs <= 4), "{running:?}");
        }
    }
}
