//! Releasing many workers in one tick. moto takes no list of instances, so it shows the way back to single calls.

use headcount_protocol::{Drain, Phase, Report, Swap};
use headcount_store::AgentBook;
use headcount_testbed::Moto;
use headcount_tests::aws::{Call, Fault};

use crate::rig::{Rig, assert_says, observe, result};
use crate::{ecs, spot_fleet};

const TERMINATE: &str = "TerminateInstanceInAutoScalingGroup";
const HOLD: &str = "min = 14\nworkers = 'interruptible'\nrelease = 'when-idle'\nidle_time = '0s'";
const SHRINK: &str = "min = 2\nworkers = 'interruptible'\nrelease = 'when-idle'\nidle_time = '0s'";

async fn protected_group() -> Rig {
    let rig = Rig::with_group(14).await;
    rig.tick(&rig.engine(HOLD)).await;
    rig.proxy.take_calls();
    rig
}

fn decrements(call: &Call) -> bool {
    call.params()["ShouldDecrementDesiredCapacity"] == "true"
}

#[tokio::test]
async fn a_protected_group_is_lowered_once_and_its_instances_go_in_one_call() {
    let rig = protected_group().await;
    rig.proxy.inject(TERMINATE, result(TERMINATE, ""));
    assert_eq!(rig.tick(&rig.engine(SHRINK)).await.released(), 12);
    assert_eq!(rig.writes(), ["SetDesiredCapacity", TERMINATE]);
    let call = rig.proxy.calls_of(TERMINATE).remove(0);
    assert_eq!((call.list("InstanceIds").len(), decrements(&call), rig.desired().await), (12, false, 2));
    assert_eq!(call.params()["AutoScalingGroupName"], rig.name);
}

#[tokio::test]
async fn a_batch_whose_outcome_is_unknown_is_repeated_singly_and_never_with_a_decrement() {
    let rig = protected_group().await;
    assert_eq!(rig.tick(&rig.engine(SHRINK)).await.released(), 12);
    assert_eq!((rig.desired().await, rig.instances().await.len()), (2, 2));
    let calls = rig.proxy.calls_of(TERMINATE);
    assert_eq!((calls.len(), calls.iter().any(decrements)), (13, false));
}

#[tokio::test]
async fn a_group_with_an_instance_that_it_could_end_itself_is_not_lowered_first() {
    let rig = protected_group().await;
    let mut readings = 0;
    rig.proxy.intercept(move |call| {
        let is_reading = call.action == "DescribeAutoScalingGroups";
        readings += u32::from(is_reading);
        (is_reading && readings > 1).then(|| Fault::edit(|xml| xml.replacen(">InService<", ">Pending<", 1)))
    });
    let engine = rig.engine(SHRINK);
    assert_says(rig.tick(&engine).await.what(), &["has changed since the decision"]);
    assert_eq!(rig.writes(), [""; 0]);

    assert!(rig.tick(&engine).await.released() > 10);
    assert!(rig.proxy.calls_of(TERMINATE).iter().all(decrements));
    assert_eq!(rig.proxy.count("SetDesiredCapacity"), 0);
}

#[tokio::test]
async fn a_batch_leaves_out_a_worker_that_went_back_to_work_and_frees_the_rest_if_it_is_refused() {
    let rig = Rig::with_group(12).await;
    let settings = "workers = 'agent'\nrelease = 'when-idle'\nidle_time = '0s'";
    rig.tick(&rig.engine(&format!("min = 12\n{settings}"))).await;
    let (engine, agents) = (rig.engine(&format!("min = 0\n{settings}")), AgentBook(rig.aws.store(&rig.name)));
    let key = |id: &String| format!("arn:aws:ec2:us-east-1:{}:instance/{id}", Moto::ACCOUNT);
    let ids = rig.instances().await;
    let keys: Vec<String> = ids.iter().map(key).collect();
    let all_confirm = async || {
        let drain = Drain { phase: Phase::Confirmed, ..Drain::asked(rig.now()) };
        for key in &keys {
            let report = Report { at: rig.now(), slots: 1, busy: Some(0), ..Report::default() };
            let from = agents.report(key, &report).await.unwrap().drain;
            agents.swap(key, Swap { from, to: Some(drain) }).await.unwrap();
        }
    };

    all_confirm().await;
    rig.proxy.inject_once("SetDesiredCapacity", Fault::Deny);
    assert!(rig.tick(&engine).await.failed());
    assert!(agents.read(&keys).await.unwrap().iter().all(|record| record.drain.is_none()));

    all_confirm().await;
    let resumed = keys[0].clone();
    rig.proxy.intercept(move |call| {
        let lost = Fault::Refuse("ConditionalCheckFailedException", "The conditional request failed".to_owned());
        (call.action == "UpdateItem" && call.json()["Key"]["pk"]["S"] == resumed).then_some(lost)
    });
    assert_eq!(rig.tick(&engine).await.released(), 11);
    assert_eq!((rig.desired().await, rig.instances().await), (1, ids[..1].to_vec()));
}

#[tokio::test]
async fn a_spot_fleet_and_a_service_change_their_size_once() {
    let rig = spot_fleet::with_spot_fleet(14).await;
    let engine = rig.engine(SHRINK);
    assert_eq!(rig.tick(&engine).await.released(), 12);
    assert_eq!((rig.proxy.count("ModifySpotFleetRequest"), rig.proxy.count("TerminateInstances")), (1, 1));
    let fleet = observe(&*engine.pools().next().unwrap().fleet).await;
    assert_eq!((fleet.desired, fleet.workers.len()), (2, 2));

    let (rig, _) = ecs::with_tasks(14).await;
    assert_eq!(rig.tick(&rig.engine(SHRINK)).await.released(), 12);
    assert_eq!((rig.proxy.count("UpdateService"), rig.proxy.count("StopTask")), (1, 12));
}
