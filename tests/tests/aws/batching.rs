//! Many groups are read together, without one's fault or an older reading reaching another.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::future::join_all;
use headcount_aws::Aws;
use headcount_core::FailureKind;
use headcount_ec2::Ec2;
use headcount_ec2::asg::AsgFleet;
use headcount_engine::FleetExtras;
use headcount_tests::aws::{Call, Fault, steady_estate};
use jiff::{SignedDuration, Timestamp};

use crate::rig::{Rig, invalid, observe, quick_config, result};

const DESCRIBE: &str = "DescribeAutoScalingGroups";

#[tokio::test]
async fn a_tick_of_120_small_pools_makes_at_most_ten_calls_and_each_group_has_its_look_in_time() {
    let fake = steady_estate(3, Duration::ZERO).unwrap();
    let minute = Arc::new(AtomicI64::new(0));
    let (start, minutes) = (Timestamp::now(), Arc::clone(&minute));
    let clock = Arc::new(move || start + SignedDuration::from_mins(minutes.load(Relaxed)));
    let aws = Aws::new(quick_config(fake.url())).with_clock(clock);
    let ec2 = Ec2::new(&aws);
    let fleets = Vec::from_iter((0..120).map(|index| ec2.asg(&AsgFleet { name: format!("g{index}") })));
    let mut looked_at = BTreeSet::new();
    while minute.fetch_add(1, Relaxed) < 40 {
        let readings = join_all(fleets.iter().map(|fleet| observe(&**fleet))).await;
        assert_eq!(readings.iter().flat_map(|fleet| &fleet.workers).filter(|it| it.launched.is_some()).count(), 360);
        let calls = fake.take_calls();
        assert!(calls.len() <= 10, "{} calls", calls.len());
        let fits =
            |call: &Call| call.list("Filter.1.Value").len() <= 200 && call.list("AutoScalingGroupNames").len() <= 100;
        assert!(calls.iter().all(fits));
        looked_at.extend(calls.iter().filter_map(|call| call.params().remove("AutoScalingGroupName")));
    }
    assert_eq!(looked_at.len(), 120);
}

#[tokio::test]
async fn a_listing_is_followed_through_empty_pages() {
    let fake = steady_estate(3, Duration::ZERO).unwrap();
    for token in ["b", "a"] {
        fake.inject_once(DESCRIBE, result(DESCRIBE, &format!("<AutoScalingGroups/><NextToken>{token}</NextToken>")));
    }
    let fleet = Ec2::new(&Aws::new(quick_config(fake.url()))).asg(&AsgFleet { name: "workers".to_owned() });
    assert_eq!(observe(&*fleet).await.desired, 3);
    assert_eq!(fake.calls_of(DESCRIBE)[2].params()["NextToken"], "b");
}

#[tokio::test]
async fn a_bad_group_fails_no_other() {
    let rig = Rig::with_group(1).await;
    rig.proxy.intercept(|call| {
        call.list("AutoScalingGroupNames").contains(&"bad:name".to_owned()).then(|| invalid("Malformed name"))
    });
    let fleets = [&rig.name, "bad:name", "no-such-group"].map(|name| rig.ec2.asg(&AsgFleet { name: name.to_owned() }));
    let readings = join_all(fleets.iter().map(|fleet| fleet.observe(FleetExtras::default()))).await;
    let outcomes = Vec::from_iter(
        readings.into_iter().map(|reading| reading.map(|fleet| fleet.desired).map_err(|failure| failure.kind)),
    );
    assert_eq!(outcomes, [Ok(1), Err(FailureKind::Refused), Err(FailureKind::Missing)]);
}

#[tokio::test]
async fn nobody_is_given_a_reading_that_began_before_they_asked() {
    let rig = Rig::with_group(1).await;
    let fleet = rig.asg();
    rig.proxy.inject_once("DescribeInstances", Fault::Delay(Duration::from_secs(1)));
    let later = async {
        while rig.proxy.count("DescribeInstances") == 0 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        rig.account.set_desired(&rig.name, 2).await.unwrap();
        observe(&*fleet).await
    };
    let (first, second) = tokio::join!(observe(&*fleet), later);
    assert_eq!((first.desired, second.desired), (1, 2));
}
