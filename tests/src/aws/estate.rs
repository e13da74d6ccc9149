//! A fake account of any size in a steady state, for timing: moto spends longer on each call than Headcount does.
//!
//! Every name is an adopted group whose queue has just enough jobs for its instances. Replies have the shape and about
//! the size of those in the API references.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use headcount_store::{Item, Update};
use headcount_testbed::NOWHERE;
use serde_json::{Value, json};

use super::{Call, Fault, Proxy};

/// Starts the fake, whose groups have `size` instances each, and which answers each call after `latency`.
pub fn steady_estate(size: usize, latency: Duration) -> Result<Proxy> {
    let (proxy, mut table) = (Proxy::start(NOWHERE)?, BTreeMap::new());
    proxy.intercept(move |call| {
        Some(answer(call, size, &mut table).map_or(Fault::Deny, |body| Fault::ReplyAfter(latency, body)))
    });
    Ok(proxy)
}

/// An Auto Scaling reply with these elements as its result.
pub fn query_result(action: &str, elements: &str) -> String {
    format!("<{action}Response><{action}Result>{elements}</{action}Result></{action}Response>")
}

fn answer(call: &Call, size: usize, table: &mut BTreeMap<String, Item>) -> Option<String> {
    let action = call.action.as_str();
    Some(match action {
        "GetQueueAttributes" => json!({ "Attributes": {
            "ApproximateNumberOfMessages": (size * 10).to_string(),
            "ApproximateNumberOfMessagesNotVisible": size.to_string(),
            "ApproximateNumberOfMessagesDelayed": "0",
        }})
        .to_string(),
        "DescribeAutoScalingGroups" => {
            let groups = String::from_iter(call.list("AutoScalingGroupNames").iter().map(|name| group(name, size)));
            query_result(action, &format!("<AutoScalingGroups>{groups}</AutoScalingGroups>"))
        }
        "DescribeInstanceRefreshes" => query_result(action, "<InstanceRefreshes/>"),
        "DescribeInstances" => {
            let reservations = String::from_iter(call.list("Filter.1.Value").iter().map(|id| reservation(id)));
            format!("<{action}Response><reservationSet>{reservations}</reservationSet></{action}Response>")
        }
        "UpdateItem" => update_item(&call.json(), table)?.to_string(),
        _ => return None,
    })
}

fn group(name: &str, size: usize) -> String {
    let template = "<LaunchTemplate><LaunchTemplateId>lt-0a20c965061f64abc</LaunchTemplateId>\
                    <LaunchTemplateName>worker</LaunchTemplateName><Version>1</Version></LaunchTemplate>";
    let instances = String::from_iter((0..size).map(|index| {
        format!(
            "<member><InstanceId>i-{name}-{index}</InstanceId><InstanceType>m7g.large</InstanceType>{template}\
             <AvailabilityZone>us-east-1a</AvailabilityZone><LifecycleState>InService</LifecycleState>\
             <HealthStatus>Healthy</HealthStatus><ProtectedFromScaleIn>true</ProtectedFromScaleIn></member>"
        )
    }));
    format!(
        "<member><AutoScalingGroupName>{name}</AutoScalingGroupName>{template}\
         <AutoScalingGroupARN>arn:aws:autoscaling:us-east-1:111122223333:autoScalingGroup:0:autoScalingGroupName/{name}</AutoScalingGroupARN>\
         <MinSize>0</MinSize><MaxSize>10000</MaxSize><DesiredCapacity>{size}</DesiredCapacity><Instances>{instances}</Instances>\
         <AvailabilityZones><member>us-east-1a</member></AvailabilityZones>\
         <NewInstancesProtectedFromScaleIn>true</NewInstancesProtectedFromScaleIn>\
         <SuspendedProcesses><member><ProcessName>AZRebalance</ProcessName></member></SuspendedProcesses>\
         <Tags><member><Key>headcount:owner</Key><Value>daemon</Value></member></Tags></member>"
    )
}

/// About 4 KB, as a real one is. Tags stand for the interfaces, volumes and options that Headcount does not read.
fn reservation(id: &str) -> String {
    let tags = String::from_iter(
        (0..45).map(|index| format!("<item><key>setting-{index}</key><value>{id}-{index:024}</value></item>")),
    );
    format!(
        "<item><instancesSet><item><instanceId>{id}</instanceId><launchTime>2026-01-01T00:00:00Z</launchTime>\
         <platformDetails>Linux/UNIX</platformDetails><tagSet>{tags}</tagSet></item></instancesSet></item>"
    )
}

/// One process never loses a lease to itself, so conditions are not looked at.
fn update_item(request: &Value, table: &mut BTreeMap<String, Item>) -> Option<Value> {
    let expression = request["UpdateExpression"].as_str()?;
    let (set, remove) = expression.split_once("REMOVE").unwrap_or((expression, ""));
    let changes = set.trim_start_matches("SET").split(',').chain(remove.split(',')).filter_map(|part| {
        let (name, value) = part.split_once('=').unwrap_or((part, ""));
        let value = request["ExpressionAttributeValues"][value.trim()]["S"].as_str().map(str::to_owned);
        Some((request["ExpressionAttributeNames"][name.trim()].as_str()?.to_owned(), value))
    });
    let item = table.entry(request["Key"]["pk"]["S"].as_str()?.to_owned()).or_default();
    Update { set: changes.collect(), ..Update::default() }.apply(item);
    Some(json!({ "Attributes": BTreeMap::from_iter(item.iter().map(|(name, text)| (name, json!({ "S": text })))) }))
}
