//! When a guard starts its worker, and when it sends the signal that cannot be taken back.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::Result;
use headcount_agent_loop::guard::{Guard, Valve};
use headcount_protocol::{FailureKind, Grant, LaneGrant, SILENT_AFTER};

use crate::grants::{granted, lane};
use crate::world::{World, pass};

#[derive(Clone, Default)]
struct Worker(Arc<AtomicBool>);

impl Worker {
    /// With two slots.
    async fn guarded(world: &Arc<World>, queues: &[&str]) -> Self {
        let worker = Self::default();
        world.drive(Guard::new(Box::new(worker.clone()), queues.iter().map(ToString::to_string).collect(), 2), None);
        pass(11).await;
        worker
    }

    fn runs(&self) -> bool {
        self.0.load(SeqCst)
    }

    /// The seconds until it is stopped.
    async fn lasts(&self, world: &World) -> u64 {
        world.until(async || !self.runs()).await.as_secs()
    }
}

impl Valve for Worker {
    fn open(&mut self) -> Result<()> {
        self.0.store(true, SeqCst);
        Ok(())
    }

    fn close(&mut self) -> Result<bool> {
        self.0.store(false, SeqCst);
        Ok(true)
    }

    fn stops_the_worker(&self) -> bool {
        true
    }
}

fn capped(limit: u32) -> LaneGrant {
    LaneGrant { reserved: Some(2), ..lane("a", limit, limit) }
}

#[tokio::test(start_paused = true)]
async fn a_mistake_that_keeps_the_worker_from_running_names_its_flag() {
    for (queues, complaint) in [
        (&[][..], "several queues (a, b), and the guard has no --queue"),
        (&["a", "z"], "--queue \"z\" is not in the pool, which has a, b"),
        (&["b"], "--slots is 2, and the profile of queue b allows a worker 1"),
    ] {
        let world = granted([lane("a", 2, 2), lane("b", 0, 1)]);
        assert!(!Worker::guarded(&world, queues).await.runs());
        let trouble = world.report().await.trouble.unwrap();
        assert!(trouble.contains(complaint), "{trouble}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_closed_period_and_a_grant_that_has_yet_to_come_are_no_mistakes() {
    let world = World::new();
    world.set_terms(Some(true));
    let worker = Worker::guarded(&world, &["a"]).await;
    assert_eq!((worker.runs(), world.report().await.trouble), (false, None));
    world.set("grant", Some(Grant { serial: 1, lanes: vec![lane("a", 0, 0)] }));
    pass(11).await;
    assert_eq!((worker.runs(), world.report().await.trouble), (false, None));
}

#[tokio::test(start_paused = true)]
async fn a_part_of_a_cluster_cap_that_goes_for_a_tick_stops_no_worker() {
    let world = granted([capped(2)]);
    let worker = Worker::guarded(&world, &["a"]).await;
    world.set("grant", Some(Grant { serial: 2, lanes: vec![capped(0)] }));
    let back_and_gone_for_good = async {
        pass(60).await;
        assert_eq!(world.report().await.in_use["a"], 2, "so the slots go to nobody else");
        world.set("grant", Some(Grant { serial: 3, lanes: vec![capped(2)] }));
        pass(140).await;
        world.set("grant", Some(Grant { serial: 4, lanes: vec![capped(0)] }));
    };
    let (lasted, ()) = tokio::join!(worker.lasts(&world), back_and_gone_for_good);
    assert!((280..295).contains(&lasted), "{lasted}");
}

#[tokio::test(start_paused = true)]
async fn a_running_worker_waits_for_the_first_grant_of_a_new_scaler() {
    let world = World::new();
    world.set_terms(None);
    let worker = Worker::guarded(&world, &["a"]).await;
    world.set_terms(Some(true));
    assert!(worker.lasts(&world).await >= 80);
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_the_state_stops_only_a_capped_worker_and_just_before_it_counts_as_silent() {
    let (free, under_cap) = (granted([lane("a", 2, 2)]), granted([capped(2)]));
    let (free_worker, capped_worker) =
        tokio::join!(Worker::guarded(&free, &["a"]), Worker::guarded(&under_cap, &["a"]));
    free.state().store_fault = Some(FailureKind::Uncertain);
    under_cap.state().store_fault = Some(FailureKind::Uncertain);
    let lasted = capped_worker.lasts(&under_cap).await;
    assert!((160..SILENT_AFTER.as_secs()).contains(&lasted), "{lasted}");
    pass(1000).await;
    assert!(free_worker.runs());
}

#[tokio::test(start_paused = true)]
async fn the_end_of_a_period_stops_the_worker_on_time() {
    let world = granted([]);
    let until = Some(world.now() + Duration::from_secs(31));
    world.set("grant", Some(Grant { serial: 2, lanes: vec![LaneGrant { until, ..capped(2) }] }));
    let worker = Worker::guarded(&world, &["a"]).await;
    assert_eq!(worker.lasts(&world).await, 20);
}
