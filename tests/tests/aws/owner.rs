//! The owner tag of an ECS service and of a Spot Fleet.

use headcount_core::{Owner, Reason};
use headcount_engine::{Engine, Fleet};
use headcount_tests::aws::Fault;

use crate::ecs::with_tasks;
use crate::rig::{EAGER, Rig, assert_reason, assert_says, observe};
use crate::spot_fleet::with_spot_fleet;

/// Each with the call that writes its tag.
async fn fleets() -> [(Rig, &'static str); 2] {
    [(with_tasks(2).await.0, "TagResource"), (with_spot_fleet(2).await, "CreateTags")]
}

fn fleet(engine: &Engine) -> &dyn Fleet {
    &*engine.pools().next().unwrap().fleet
}

#[tokio::test]
async fn a_second_owner_neither_steers_nor_undoes_and_the_first_takes_its_tag_away() {
    for (rig, _) in fleets().await {
        let first = rig.engine("min = 2").with_owner("first");
        rig.tick(&first).await;
        rig.proxy.take_calls();

        let second = rig.engine(EAGER).with_owner("second");
        assert_reason(&rig.tick(&second).await, |it| *it == Reason::OtherOwner { owner: "first".to_owned() });
        assert_eq!(second.leave(second.pools().next().unwrap()).await, Ok(Vec::new()));
        assert_eq!(rig.writes(), [""; 0]);

        first.leave(first.pools().next().unwrap()).await.unwrap();
        assert_eq!(observe(fleet(&first)).await.owner, Owner::Nobody);
    }
}

#[tokio::test]
async fn a_policy_that_allows_no_tagging_still_steers_and_is_asked_once() {
    for (rig, write) in fleets().await {
        rig.proxy.inject(write, Fault::Deny);
        let engine = rig.engine(EAGER);
        let decision = rig.tick(&engine).await;
        assert_eq!((decision.failed(), decision.released()), (false, 2), "{decision}");
        rig.tick(&engine).await;
        assert_eq!((observe(fleet(&engine)).await.owner, rig.proxy.count(write)), (Owner::Unmarkable, 1));

        let connected = engine.pools().next().unwrap();
        let advice = connected.fleet.inspect(&connected.pool).await;
        assert_says(format!("{advice:?}"), &["a second Headcount", write]);
        engine.leave(connected).await.unwrap();
    }
}

#[tokio::test]
async fn a_service_whose_tags_may_not_be_read_is_read_without_them() {
    let (rig, _) = with_tasks(1).await;
    rig.proxy.intercept(|call| {
        (call.action == "DescribeServices" && call.json()["include"].is_array()).then_some(Fault::Deny)
    });
    let reading = observe(fleet(&rig.engine(""))).await;
    assert_eq!((reading.desired, reading.owner), (1, Owner::Unmarkable));
}
