//! What only EC2 knows of a fleet's instances: launch times, billing, host names and labels.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use aws_sdk_ec2::types::{Filter, Instance, ProductCodeValues};
use futures::{StreamExt, stream};
use headcount_aws::call::optional;
use headcount_aws::time::from_sdk;
use headcount_aws::{Arn, call};
use headcount_core::spec::{Pool, Release};
use headcount_core::time::{MINUTE, apart};
use headcount_core::{Billing, Failure, Labels, Worker, WorkerId, WorkerState};
use headcount_engine::Advice;
use jiff::Timestamp;
use tokio::time::Instant;

use crate::Ec2;

pub(crate) const DESCRIBE_INSTANCES: &str = "ec2:DescribeInstances";

const IDS_PER_FILTER: usize = 200;
const MAX_CONCURRENT_CALLS: usize = 4;
/// A stop and a start give an instance a new launch time, and need not show in its fleet.
const FACTS_TTL: Duration = Duration::from_secs(1800);

#[derive(Clone)]
struct Facts {
    read_at: Timestamp,
    launched: Option<Timestamp>,
    billing: Billing,
    host_names: Vec<String>,
}

/// A new reading of some instances.
#[derive(Default)]
pub(crate) struct Described(HashMap<WorkerId, (Facts, Option<Box<Labels>>)>);

/// What is remembered of one fleet's instances.
#[derive(Default)]
pub(crate) struct Known(HashMap<WorkerId, Facts>);

impl Known {
    /// The workers to ask EC2 about.
    pub fn lacking(&self, workers: &[Worker], labels: bool, now: Timestamp) -> Vec<WorkerId> {
        let is_known =
            |worker: &Worker| self.0.get(&worker.id).is_some_and(|facts| apart(facts.read_at, now) < FACTS_TTL);
        let lacks = |worker: &&Worker| worker.state != WorkerState::Out && (labels || !is_known(worker));
        workers.iter().filter(lacks).map(|worker| worker.id.clone()).collect()
    }

    /// Fills in what is known. Only what stays in service is remembered: an instance that comes back from a warm pool
    /// or from standby has been started anew.
    pub fn fill(&mut self, workers: &mut [Worker], described: &Described) {
        let before = std::mem::take(&mut self.0);
        for worker in workers {
            let fresh = described.0.get(&worker.id).cloned();
            let Some((facts, labels)) = fresh.or_else(|| Some((before.get(&worker.id)?.clone(), None))) else {
                continue;
            };
            worker.launched = facts.launched;
            worker.billing = facts.billing;
            worker.host_names.clone_from(&facts.host_names);
            worker.labels = labels;
            if worker.state == WorkerState::InService {
                self.0.insert(worker.id.clone(), facts);
            }
        }
    }
}

/// Leaves out the instances that could not be read by the deadline, or that EC2 does not know yet.
pub(crate) async fn describe(ec2: &Ec2, ids: &[WorkerId], labels: bool, deadline: Instant) -> Described {
    let calls: Vec<_> =
        ids.chunks(IDS_PER_FILTER).map(|ids| optional(deadline, describe_some(ec2, ids, labels))).collect();
    let readings = stream::iter(calls).buffer_unordered(MAX_CONCURRENT_CALLS).collect::<Vec<_>>().await;
    Described(readings.into_iter().flatten().flat_map(|described| described.0).collect())
}

async fn describe_some(ec2: &Ec2, ids: &[WorkerId], labels: bool) -> Result<Described, Failure> {
    // Asked for by id instead of by filter, one unknown instance would fail the call.
    let filter = Filter::builder().name("instance-id").set_values(Some(ids.iter().map(ToString::to_string).collect()));
    let pages = ec2.client().describe_instances().filters(filter.build()).into_paginator().items().send();
    let reservations = call(DESCRIBE_INSTANCES, "the fleet's instances", pages.try_collect()).await?;
    let read_at = ec2.aws.now();
    let entries = reservations.iter().flat_map(|reservation| reservation.instances()).filter_map(|instance| {
        let facts = Facts {
            read_at,
            launched: from_sdk(instance.launch_time()),
            billing: billing(instance),
            host_names: host_names(instance),
        };
        Some((instance.instance_id()?.into(), (facts, labels.then(|| Box::new(labels_of(instance))))))
    });
    Ok(Described(entries.collect()))
}

/// A Marketplace image does not give its billing unit. Taking it as hourly costs a part of an hour at worst.
fn billing(instance: &Instance) -> Billing {
    let suse = instance.platform_details().is_some_and(|platform| platform.contains("SUSE"))
        || instance.usage_operation() == Some("RunInstances:000g");
    let marketplace =
        instance.product_codes().iter().any(|code| code.product_code_type == Some(ProductCodeValues::Marketplace));
    if suse || marketplace { Billing::Hourly } else { Billing::PerSecond }
}

/// Its private DNS name, with and without the domain.
fn host_names(instance: &Instance) -> Vec<String> {
    let names = instance.private_dns_name().and_then(|long| Some([long, long.split_once('.')?.0]));
    names.into_iter().flatten().map(str::to_owned).collect()
}

fn labels_of(instance: &Instance) -> Labels {
    let pairs =
        instance.tags().iter().filter_map(|tag| Some((tag.key.clone()?, tag.value.clone().unwrap_or_default())));
    let tags: BTreeMap<String, String> = pairs.collect();
    Labels {
        name: tags.get("Name").cloned(),
        zone: instance.placement().and_then(|placement| placement.availability_zone.clone()),
        instance_type: instance.instance_type().map(|kind| kind.as_str().to_owned()),
        tags,
    }
}

/// The start of the ARN of every instance in the account that owns `arn`.
pub(crate) fn instance_arn_prefix(ec2: &Ec2, arn: &str) -> Option<String> {
    let region = ec2.aws.config().region()?.as_ref();
    Some(Arn { service: "ec2", region, resource: "instance/", ..Arn::parse(arn)? }.to_string())
}

/// Says what the 55-minute rule wastes on instances that are billed by the second.
pub(crate) fn minute_55_advice(pool: &Pool, workers: &[Worker]) -> Option<Advice> {
    let per_second =
        workers.iter().filter(|worker| worker.launched.is_some() && worker.billing == Billing::PerSecond).count();
    // A surplus begins at any minute of a worker's hour, so it waits half an hour on average for the 55th.
    let wasted_hours = (30 * MINUTE).saturating_sub(pool.idle_time).as_secs_f64() / 3600.0;
    let spare = (pool.max - pool.min).0;
    (pool.release == Release::Minute55 && per_second > 0 && spare > 0 && wasted_hours > 0.0).then(|| {
        Advice::warning(
            format!(
                "release is minute-55, but {per_second} of the {} instances are billed by the second: each release wastes \
                 {wasted_hours:.1} hours on average, or {:.0} hours a month if the pool goes from {} to {} once a day",
                workers.len(),
                wasted_hours * f64::from(spare) * 30.0,
                pool.min.0,
                pool.max.0
            ),
            "set release = \"auto\"",
        )
    })
}
