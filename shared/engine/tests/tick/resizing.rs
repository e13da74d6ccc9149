//! Resizes that are refused, get no answer, or must wait.

use std::sync::Arc;
use std::time::Duration;

use headcount_core::*;
use tokio::time::{Instant, sleep};

use crate::rig::{Rig, Throttled};

#[tokio::test(start_paused = true)]
async fn a_fleet_that_refuses_a_size_gets_the_largest_that_it_takes() {
    for largest in [1, 10, 19] {
        let rig = Rig::new(&[("p", 0, "min = 0")]);
        rig.site("p").largest = Some(largest);
        rig.waiting("p", 200);
        let report = rig.tick().await;
        assert!(report.to_string().contains(&format!("and got {largest}: cannot_update_above_limit")), "{report}");
        assert!(rig.site("p").calls.len() <= 7);

        rig.site("p").calls.clear();
        assert!(rig.tick().await.to_string().contains("the largest size that the fleet would take caps 20"));
        assert_eq!(rig.site("p").fleet.desired, largest);
        assert_eq!(rig.site("p").calls, [""; 0]);

        rig.site("p").largest = None;
        sleep(Duration::from_secs(180)).await;
        rig.tick().await;
        assert_eq!(rig.site("p").fleet.desired, 20, "a limit that is raised is found");
    }
}

#[tokio::test(start_paused = true)]
async fn a_fleet_does_not_grow_past_a_size_that_a_late_call_could_cut_it_back_to() {
    for (workers, sizes) in [("unknown", [3, 9]), ("interruptible", [9, 9])] {
        let rig = Rig::new(&[("p", 1, &format!("workers = '{workers}'"))]);
        rig.waiting("p", 30);
        rig.site("p").failure = Some(Failure::uncertain("timed out"));
        rig.tick().await;
        rig.site("p").failure = None;
        rig.waiting("p", 90);
        for size in sizes {
            rig.tick().await;
            assert_eq!(rig.site("p").fleet.desired, size, "{workers}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn no_worker_is_launched_before_its_terms_are_stored() {
    let (mut rig, store) = (Rig::new(&[("p", 0, "workers = 'agent'")]), Arc::new(Throttled::default()));
    rig.store = store.clone();
    *store.key.lock().unwrap() = Some("terms#p");
    assert!(rig.tick().await.failed());
    assert_eq!(rig.site("p").calls, [""; 0]);
    *store.key.lock().unwrap() = None;
    rig.tick().await;
    assert_eq!(rig.site("p").calls, ["resize 1"]);
}

#[tokio::test(start_paused = true)]
async fn a_tick_that_is_out_of_time_says_so_and_gives_up_its_lease() {
    let rig = Rig::new(&[("p", 1, "")]);
    rig.waiting("p", 50);
    let engine = rig.engine();
    let report = engine.tick_group_until(&engine.groups()[0], Instant::now()).await.remove(0);
    assert!(report.to_string().contains("the tick ran out of time"), "{report}");
    engine.tick().await;
    assert_eq!(rig.site("p").calls, ["resize 5"]);
}
