//! The jobs, and the faults that are not of a single call.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::cloud::{Cloud, World};

/// Bursts and lulls, so that fleets grow and shrink, and a trickle that races each release.
pub async fn send_jobs(world: World) {
    while world.lock().stormy {
        let pause = {
            let mut cloud = world.lock();
            let names: Vec<String> = cloud.queues.keys().cloned().collect();
            let name = &names[cloud.rng.usize(..names.len())];
            for _ in 0..if cloud.rng.u8(..16) == 0 { cloud.rng.u8(5..20) } else { 1 } {
                let longest = if cloud.rng.u8(..20) == 0 { 400.0 } else { 25.0 };
                let (now, takes) = (cloud.now(), cloud.between(1.0, longest));
                cloud.queue(name).send(now, takes);
            }
            cloud.between(0.0, 40.0)
        };
        sleep(pause).await;
    }
}

pub async fn break_things(world: World) {
    while world.lock().stormy {
        sleep(Duration::from_secs(10)).await;
        for pool in world.config.pools.keys() {
            let mut cloud = world.lock();
            break_group(&mut cloud, pool);
            break_instance(&mut cloud, pool);
        }
    }
}

fn break_group(cloud: &mut Cloud, pool: &str) {
    if cloud.fault("failed launches", 0.008) {
        cloud.group(pool).no_capacity_until = Some(Instant::now() + cloud.between(30.0, 300.0));
    }
    // Until the scaler has once run, agents work unrestricted and nothing is promised.
    if cloud.group(pool).owner.name().is_some() && cloud.fault("operator's resize", 0.01) {
        let desired = cloud.rng.u32(0..=8);
        cloud.say(|| format!("an operator resizes {pool} to {desired}"));
        let group = cloud.group(pool);
        (group.desired, group.unrecorded_operation) = (desired, Some(desired));
    }
    if cloud.fault("instance refresh", 0.004) {
        cloud.group(pool).instances.iter_mut().for_each(|instance| instance.worker.outdated = true);
    }
}

fn break_instance(cloud: &mut Cloud, pool: &str) {
    let count = cloud.group(pool).instances.len();
    if count == 0 {
        return;
    }
    let (index, now, outage) = (cloud.rng.usize(..count), cloud.now(), cloud.between(1.0, 500.0));
    let faults = ["agent crash", "agent cut off from the store", "Spot loss", "operator's termination"];
    let Some(fault) = faults.iter().position(|name| cloud.fault(name, 0.01)) else { return };
    let group = cloud.group(pool);
    let id = group.instances[index].worker.id.clone();
    match (fault, &mut group.instances[index]) {
        (0, instance) => instance.crash(outage),
        (1, instance) => instance.cut_off_until = Some(Instant::now() + outage),
        (2, instance) => drop(instance.spot_ends_at.get_or_insert(now + Duration::from_secs(120))),
        _ => group.terminate(&id),
    }
    cloud.say(|| format!("{} on {pool}/{id}, for {outage:.0?} if it passes", faults[fault]));
}
