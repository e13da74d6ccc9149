//! Taking charge of a live group, and handing it back.

use headcount_core::*;

use crate::world::*;

fn leave(world: &mut World) {
    let fleet = world.fleet().clone();
    let plan = hand_back(&fleet, DAEMON, &world.seen.queues, &world.memory, world.now);
    world.apply(&plan.first);
    plan.last.into_iter().for_each(|control| world.fleet().apply(control));
}

#[test]
fn workers_are_protected_before_the_fleet_grows() {
    let mut world = World::new("", 2);
    let plan = world.jobs(50, 0).tick();
    assert!(matches!(plan.actions_for(FleetId::FIRST).last(), Some(Action::Resize { .. })));
    assert!(world.fleet().workers.iter().all(|worker| worker.protected == Some(true)));
    assert!(world.fleet().controls.as_ref().unwrap().rebalancing_suspended);
    assert_eq!(world.after(60).tick().orders, []);
}

#[test]
fn leaving_undoes_ours_and_keeps_the_users_own() {
    for (suspended, protects_new, workers) in
        [(false, false, "unknown"), (true, false, "agent"), (false, true, "agent"), (true, true, "interruptible")]
    {
        let mut world = World::new(&format!("workers = '{workers}'"), 2);
        let before = Controls { rebalancing_suspended: suspended, protects_new, ..Controls::default() };
        world.fleet().controls = Some(before.clone());
        world.worker("w1").protected = Some(true);
        world.jobs(30, 0).run(120, 60);

        leave(&mut world);
        assert_eq!(world.fleet().controls, Some(before));
        assert_eq!(world.fleet().owner, Owner::Nobody);
        let protected: Vec<_> = world.fleet().workers.iter().map(|worker| worker.protected.unwrap()).collect();
        assert_eq!(protected, [true, false, protects_new]);
    }
}

#[test]
fn a_worker_protected_by_hand_is_not_released_until_the_user_lets_go() {
    let mut world = World::new("min = 0", 2);
    world.worker("w1").protected = Some(true);
    world.run(3600, 60);
    assert_eq!(world.ids(), ["w1"]);
    world.worker("w1").protected = Some(false);
    world.run(3600, 60);
    assert_eq!(world.desired(), 0);
}

#[test]
fn another_owners_fleet_is_neither_steered_nor_undone() {
    let mut world = World::new("", 1);
    let theirs = Controls { drain_hook: true, ..Controls::default() };
    world.fleet().owner = Owner::Named("stack-b".into());
    world.fleet().controls = Some(theirs.clone());
    let plan = world.jobs(50, 0).tick();
    assert!(plan.orders.is_empty() && plan.reasons[0].is_failure());
    leave(&mut world);
    assert_eq!(world.fleet().controls, Some(theirs));
    assert_eq!(world.fleet().owner.name(), Some("stack-b"));
}
