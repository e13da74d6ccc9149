//! The jobs, and the faults that are not of a single call.

use std::time::Duration;

use headcount_core::Owner;
use tokio::time::sleep;

use crate::cloud::{Cloud, World};
use crate::queue::{Order, TOMORROW};
use crate::scenario::{Mode, Platform};

/// Bursts and lulls, so that fleets grow and shrink, and a trickle that races each release.
pub async fn send_jobs(world: World) {
    while world.lock().stormy {
        let pause = {
            let mut cloud = world.lock();
            let names: Vec<String> = cloud.queues.keys().cloned().collect();
            let name = &names[cloud.rng.usize(..names.len())];
            let now = cloud.now();
            for order in orders(&mut cloud) {
                cloud.queue(name).send(now, order);
            }
            // Without agents, only a lull lets a worker go.
            if cloud.rng.u8(..12) == 0 { cloud.between(100.0, 300.0) } else { cloud.between(0.0, 40.0) }
        };
        sleep(pause).await;
    }
}

fn orders(cloud: &mut Cloud) -> Vec<Order> {
    if cloud.fault("batch of long jobs", 0.002) {
        return vec![Order { takes: Duration::from_secs(1800), ..Order::default() }; 4];
    }
    let count = if cloud.rng.u8(..16) == 0 { cloud.rng.u8(5..20) } else { 1 };
    (0..count).map(|_| order(cloud)).collect()
}

fn order(cloud: &mut Cloud) -> Order {
    let longest = if cloud.rng.u8(..20) == 0 { 400.0 } else { 25.0 };
    let mut order = Order { takes: cloud.between(1.0, longest), ..Order::default() };
    if cloud.fault("job that outlasts the hook's timeout", 0.002) {
        order.takes = Duration::from_secs(2700);
    } else if cloud.fault("delayed job", 0.03) {
        order.delay = cloud.between(5.0, 900.0);
    } else if cloud.fault("job delayed until tomorrow", 0.004) {
        order.delay = TOMORROW;
    } else if cloud.fault("failing job", 0.03) {
        order.failures = cloud.rng.u32(1..4);
        // Only an agent that runs the jobs can tell such a message from a running one.
        let scenario = &cloud.scenario;
        let is_told_apart = scenario.mode == Mode::Run && scenario.platform != Platform::Service;
        order.retries_tomorrow = is_told_apart && cloud.fault("failed job hidden until tomorrow", 0.2);
    }
    order
}

pub async fn break_things(world: World) {
    while world.lock().stormy {
        sleep(Duration::from_secs(10)).await;
        let mut cloud = world.lock();
        for pool in world.scenario.config.pools.keys() {
            break_fleet(&mut cloud, pool);
            break_instance(&mut cloud, pool);
        }
        if world.scenario.wild_clocks && cloud.fault("clocks set back", 0.005) {
            let by = cloud.between(30.0, 7200.0);
            cloud.set_clocks_back(by);
        }
    }
}

fn break_fleet(cloud: &mut Cloud, pool: &str) {
    let is_group = cloud.scenario.platform == Platform::Group;
    if is_group && cloud.fault("failed launches", 0.008) {
        cloud.fleet(pool).no_capacity_until = Some(cloud.lasting(30.0, 300.0));
    }
    // Until the scaler has once run, agents work unrestricted and nothing is promised.
    let fleet = cloud.fleet(pool);
    if fleet.owner != Owner::Nobody && fleet.version > 0 && cloud.fault("operator's resize", 0.01) {
        let to = cloud.rng.u32(0..=8).min(cloud.scenario.largest_size);
        cloud.say(|| format!("an operator resizes {pool} to {to}"));
        let fleet = cloud.fleet(pool);
        fleet.operations.add(fleet.desired, to);
        fleet.lowered_by_us.take_if(|_| to < fleet.desired);
        fleet.set_desired(to);
    }
    // Workers that protect themselves are replaced by the group, not by us.
    if is_group && cloud.scenario.mode != Mode::SelfProtecting && cloud.fault("instance refresh", 0.004) {
        cloud.say(|| format!("an instance refresh begins in {pool}"));
        cloud.fleet(pool).instances.iter_mut().for_each(|instance| instance.worker.outdated = true);
    }
}

fn break_instance(cloud: &mut Cloud, pool: &str) {
    let count = cloud.fleet(pool).instances.len();
    if count == 0 {
        return;
    }
    let index = cloud.rng.usize(..count);
    let id = cloud.fleet(pool).instances[index].worker.id.clone();
    let is_group = cloud.scenario.platform == Platform::Group;
    let fault = if cloud.fault("worker's program crashes", 0.01) {
        let until = cloud.lasting(1.0, 500.0);
        cloud.fleet(pool).instances[index].crash(until);
        "crashes"
    } else if cloud.scenario.has_reports() && cloud.fault("agent cut off from the store", 0.01) {
        cloud.fleet(pool).instances[index].cut_off_until = Some(cloud.lasting(1.0, 500.0));
        "is cut off from the store"
    } else if is_group && cloud.fault("Spot loss", 0.01) {
        let ends_at = cloud.now() + Duration::from_secs(120);
        cloud.fleet(pool).instances[index].spot_ends_at.get_or_insert(ends_at);
        "has a Spot notice"
    } else if is_group && cloud.fault("unhealthy instance", 0.005) {
        let replaced_at = cloud.lasting(60.0, 180.0);
        let instance = &mut cloud.fleet(pool).instances[index];
        instance.worker.trouble = Some("Unhealthy".to_owned());
        instance.replaced_at = Some(replaced_at);
        instance.crash(replaced_at + TOMORROW);
        "is unhealthy"
    } else if cloud.fault("operator's termination", 0.01) {
        cloud.fleet(pool).terminate(&id);
        "is terminated by an operator"
    } else {
        return;
    };
    cloud.say(|| format!("{pool}/{id} {fault}"));
}

/// A hidden message keeps no worker where every worker reports. Beside one that never will, it may be that worker's
/// job, so the fleet cannot settle until the message has come back.
pub fn end_ambiguous_retries(cloud: &mut Cloud) {
    let mut instances = cloud.fleets.values().flat_map(|fleet| &fleet.instances);
    if instances.any(|instance| instance.never_comes_up() || instance.replaced_at.is_some()) {
        cloud.queues.values_mut().for_each(|queue| queue.bring_back_failed_jobs());
    }
}
