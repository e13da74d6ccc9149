//! A Spot Fleet.

use aws_sdk_ec2::types::{FleetType, InstanceType, SpotFleetLaunchSpecification, SpotFleetRequestConfigData};
use headcount_core::Reason;
use headcount_testbed::Moto;
use headcount_tests::aws::Fault;

use crate::rig::{EAGER, Rig, assert_reason, assert_says, observe};

const DESCRIBE: &str = "DescribeSpotFleetRequests";

/// Over two subnets.
pub async fn with_spot_fleet(size: i32) -> Rig {
    let mut rig = Rig::bare().await;
    let ec2 = rig.account.ec2.client();
    let subnets = ec2.describe_subnets().send().await.unwrap().subnets.unwrap();
    let specifications = subnets[..2].iter().map(|subnet| {
        let specification =
            SpotFleetLaunchSpecification::builder().image_id("ami-12c6146b").instance_type(InstanceType::T3Micro);
        specification.set_subnet_id(subnet.subnet_id.clone()).weighted_capacity(1.0).build()
    });
    let settings =
        (SpotFleetRequestConfigData::builder().target_capacity(size).r#type(FleetType::Maintain).spot_price("0.1"))
            .iam_fleet_role(format!("arn:aws:iam::{}:role/fleet", Moto::ACCOUNT))
            .allocation_strategy("lowestPrice".into())
            .set_launch_specifications(Some(specifications.collect()));
    let id = ec2
        .request_spot_fleet()
        .spot_fleet_request_config(settings.build())
        .send()
        .await
        .unwrap()
        .spot_fleet_request_id;
    rig.fleet = format!("{{ kind = 'spot-fleet', id = '{}' }}", id.unwrap());
    show_tags(&rig);
    rig
}

/// moto takes a fleet's new tags, but leaves them out of its description.
fn show_tags(rig: &Rig) {
    let mut tags = String::new();
    rig.proxy.intercept(move |call| {
        let params = call.params();
        match call.action.as_str() {
            "CreateTags" => {
                let (key, value) = (&params["Tag.1.Key"], &params["Tag.1.Value"]);
                tags = format!("<tagSet><item><key>{key}</key><value>{value}</value></item></tagSet>");
            }
            "DeleteTags" => tags.clear(),
            DESCRIBE => {
                let end = format!("</spotFleetRequestConfig>{tags}");
                let others = move |xml: String| xml.replace("<tagSet/>", "").replace("<tagSet></tagSet>", "");
                return Some(Fault::edit(move |xml| others(xml).replace("</spotFleetRequestConfig>", &end)));
            }
            _ => {}
        }
        None
    });
}

fn modifying() -> Fault {
    Fault::edit(|xml| xml.replace(">active<", ">modifying<"))
}

#[tokio::test]
async fn it_grows_by_whole_zones_and_named_instances_go_at_minute_55() {
    let rig = with_spot_fleet(1).await;
    let engine = rig.engine("");
    let fleet = &*engine.pools().next().unwrap().fleet;
    rig.send(21).await;
    rig.tick(&engine).await;
    let grown = observe(fleet).await;
    assert_eq!((grown.desired, grown.workers.len()), (4, 4));
    assert_eq!(grown.agent_key_prefix, Some(format!("arn:aws:ec2:us-east-1:{}:instance/", Moto::ACCOUNT)));

    rig.work_off().await;
    rig.go_to_minute(&engine, 50).await;
    rig.ticks(&engine, 3).await;
    assert_eq!(rig.proxy.count("TerminateInstances"), 0);
    rig.go_to_minute(&engine, 55).await;
    rig.ticks(&engine, 2).await;
    let shrunk = observe(fleet).await;
    assert_eq!((shrunk.desired, shrunk.workers.len(), rig.proxy.count("TerminateInstances")), (1, 1, 1));
    let policies = rig.proxy.calls_of("ModifySpotFleetRequest");
    assert!(policies.iter().all(|call| call.params()["ExcessCapacityTerminationPolicy"] == "noTermination"));
}

#[tokio::test]
async fn it_is_left_alone_while_it_takes_on_a_new_target() {
    let rig = with_spot_fleet(1).await;
    rig.proxy.inject(DESCRIBE, modifying());
    assert_reason(&rig.tick(&rig.engine("min = 4")).await, |it| matches!(it, Reason::Settling { .. }));
    assert_eq!(rig.writes(), [""; 0]);
}

#[tokio::test]
async fn an_instance_is_ended_only_once_the_lower_target_is_in_force() {
    let rig = with_spot_fleet(1).await;
    let mut readings_left = 0;
    rig.proxy.intercept(move |call| {
        readings_left = if call.action == "ModifySpotFleetRequest" { 2 } else { readings_left - 1 };
        (call.action == DESCRIBE && readings_left >= 0).then(modifying)
    });
    assert!(!rig.tick(&rig.engine(EAGER)).await.failed());
    let calls =
        Vec::from_iter(rig.proxy.calls().into_iter().filter(|call| call.service == "ec2").map(|call| call.action));
    assert_eq!(
        calls[calls.len() - 5..],
        ["ModifySpotFleetRequest", DESCRIBE, DESCRIBE, DESCRIBE, "TerminateInstances"]
    );
}

#[tokio::test]
async fn an_instance_left_over_from_a_broken_release_goes_without_a_second_decrement() {
    let rig = with_spot_fleet(3).await;
    let engine = rig.engine(&EAGER.replace("min = 0", "min = 2"));
    rig.proxy.inject_once("TerminateInstances", Fault::Deny);
    assert_says(rig.tick(&engine).await.what(), &["the target was lowered"]);
    rig.ticks(&engine, 3).await;
    let fleet = observe(&*engine.pools().next().unwrap().fleet).await;
    assert_eq!((fleet.desired, fleet.workers.len()), (2, 2));
}

#[tokio::test]
async fn a_fleet_that_cannot_be_steered_is_refused() {
    let rig = with_spot_fleet(1).await;
    for (from, to, words) in [
        ("<targetCapacity>", "<type>request</type><targetCapacity>", "use type maintain"),
        ("<weightedCapacity>1", "<weightedCapacity>3", "weighted units"),
        (">active<", ">cancelled_running<", "no active Spot Fleet"),
    ] {
        rig.proxy.inject(DESCRIBE, Fault::edit(move |xml| xml.replace("<type>maintain</type>", "").replace(from, to)));
        assert_says(rig.tick(&rig.engine("min = 4")).await.why(), &[words]);
    }
    assert_eq!(rig.writes(), [""; 0]);
}

#[tokio::test]
async fn a_target_past_the_accounts_limit_gets_the_largest_below_it_though_each_change_takes_a_moment() {
    let rig = with_spot_fleet(0).await;
    let mut is_modifying = false;
    rig.proxy.intercept(move |call| {
        let Some(target) = call.params().remove("TargetCapacity") else {
            is_modifying = false;
            return None;
        };
        if is_modifying {
            return Some(Fault::Refuse("FleetNotInModifiableState", "The fleet is being modified".to_owned()));
        }
        is_modifying = target.parse::<u32>().unwrap() <= 5;
        (!is_modifying).then(|| Fault::Refuse("MaxSpotFleetRequestCountExceeded", "Too much capacity".to_owned()))
    });
    let engine = rig.engine("min = 12");
    assert_says(rig.tick(&engine).await.what(), &["got 5", "Too much capacity"]);
    assert_eq!(observe(&*engine.pools().next().unwrap().fleet).await.desired, 5);
}

#[tokio::test]
async fn an_instance_that_fails_its_status_checks_is_in_trouble() {
    let rig = with_spot_fleet(2).await;
    let health = regex::Regex::new("<instanceHealth>[a-z]*</instanceHealth>").unwrap();
    let first_fails = move |xml: String| {
        health.replace_all(&xml, "").replacen(
            "<instanceId>",
            "<instanceHealth>unhealthy</instanceHealth><instanceId>",
            1,
        )
    };
    rig.proxy.inject("DescribeSpotFleetInstances", Fault::edit(first_fails));
    let fleet = observe(&*rig.engine("").pools().next().unwrap().fleet).await;
    assert_eq!(Vec::from_iter(fleet.workers.iter().map(|worker| worker.trouble.is_some())), [true, false]);
}
