//! Reads together the groups of all pools that tick at about the same moment.
//!
//! A batch is closed before its first call is made, so nobody is given a reading that began before they asked.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use aws_sdk_autoscaling::types::AutoScalingGroup;
use futures::future::{BoxFuture, join, join3};
use headcount_aws::call::optional_deadline;
use headcount_aws::{call, lock};
use headcount_core::{Failure, FleetReading};
use headcount_engine::FleetExtras;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::reading::Snapshot;
use super::{DESCRIBE_GROUPS, Group, watch};
use crate::{Ec2, instances};

const NAMES_PER_CALL: usize = 100;
/// A batch that some groups have not joined is closed once none has joined for this long.
const DEBOUNCE: Duration = Duration::from_millis(150);
const MAX_WAIT: Duration = Duration::from_secs(2);

/// All the groups that are steered through one [`Ec2`].
#[derive(Default)]
pub(crate) struct Groups {
    members: Mutex<HashMap<String, Weak<Group>>>,
    open: Mutex<Batch>,
    pub(super) rate_limit: watch::RateLimit,
}

#[derive(Default)]
struct Batch {
    serial: u64,
    requests: Vec<Request>,
}

struct Request {
    group: Arc<Group>,
    extras: FleetExtras,
    asked: Instant,
    deadline: Instant,
    reply: oneshot::Sender<Result<FleetReading, Failure>>,
}

impl Groups {
    /// A group that is still in use keeps what is remembered of it, as when the configuration is reloaded.
    pub(super) fn join(&self, name: &str) -> Arc<Group> {
        let mut members = lock(&self.members);
        members.get(name).and_then(Weak::upgrade).unwrap_or_else(|| {
            let group = Arc::new(Group { name: name.to_owned(), watch: Mutex::default() });
            members.insert(name.to_owned(), Arc::downgrade(&group));
            group
        })
    }

    pub(super) fn members(&self) -> Vec<Arc<Group>> {
        let mut members = lock(&self.members);
        members.retain(|_, group| group.strong_count() > 0);
        members.values().filter_map(Weak::upgrade).collect()
    }
}

impl Batch {
    fn close(&mut self, ec2: &Ec2) {
        self.serial += 1;
        tokio::spawn(answer(ec2.clone(), std::mem::take(&mut self.requests)));
    }
}

pub(super) async fn read(ec2: &Ec2, group: &Arc<Group>, extras: FleetExtras) -> Result<FleetReading, Failure> {
    let (reply, reading) = oneshot::channel();
    {
        let full = lock(&ec2.groups.members).len().min(NAMES_PER_CALL);
        let mut batch = lock(&ec2.groups.open);
        let asked = Instant::now();
        let deadline = optional_deadline();
        batch.requests.push(Request { group: Arc::clone(group), extras, asked, deadline, reply });
        if batch.requests.len() >= full {
            batch.close(ec2);
        } else if batch.requests.len() == 1 {
            tokio::spawn(close_after_debounce(ec2.clone(), batch.serial));
        }
    }
    reading.await.unwrap_or_else(|_| Err(Failure::uncertain(format!("the reading of {group} was cut short"))))
}

async fn close_after_debounce(ec2: Ec2, serial: u64) {
    loop {
        let closes_at = {
            let mut batch = lock(&ec2.groups.open);
            if batch.serial != serial {
                return;
            }
            let (Some(first), Some(last)) = (batch.requests.first(), batch.requests.last()) else { return };
            let closes_at = (last.asked + DEBOUNCE).min(first.asked + MAX_WAIT);
            if closes_at <= Instant::now() {
                return batch.close(&ec2);
            }
            closes_at
        };
        tokio::time::sleep_until(closes_at).await;
    }
}

async fn answer(ec2: Ec2, requests: Vec<Request>) {
    let Some(deadline) = requests.first().map(|request| request.deadline) else { return };
    let names: BTreeSet<&str> = requests.iter().map(|request| request.group.name.as_str()).collect();
    let described = describe(&ec2, &Vec::from_iter(names)).await;

    let mut snapshots = Vec::new();
    let mut waiting = Vec::new();
    let labels = requests.iter().any(|request| request.extras.labels);
    let mut unknown = Vec::new();
    for Request { group, extras, reply, .. } in requests {
        let snapshot = match described.get(&group.name) {
            Some(Ok(description)) => Snapshot::new(&ec2, &group, description),
            Some(Err(failure)) => Err(failure.clone()),
            None => Err(no_such(&ec2, &group)),
        };
        match snapshot {
            Ok(snapshot) => {
                let lacking =
                    lock(&group.watch).note(&snapshot).lacking(&snapshot.fleet.workers, extras.labels, ec2.aws.now());
                unknown.extend(lacking);
                snapshots.push(snapshot);
                waiting.push(reply);
            }
            Err(failure) => drop(reply.send(Err(failure))),
        }
    }
    drop(described);

    let (instances, refreshes, ()) = join3(
        instances::describe(&ec2, &unknown, labels, deadline),
        watch::run_due_checks(&ec2, &snapshots, deadline),
        watch::explain_shortfalls(&ec2, &snapshots, deadline),
    )
    .await;
    for (snapshot, reply) in snapshots.into_iter().zip(waiting) {
        let refresh = refreshes.get(&snapshot.group.name);
        // The caller may have given up.
        drop(reply.send(Ok(snapshot.complete(&instances, refresh, ec2.aws.now()))));
    }
}

/// A name that is left out is no group's.
fn describe<'a>(
    ec2: &'a Ec2,
    names: &'a [&'a str],
) -> BoxFuture<'a, HashMap<String, Result<AutoScalingGroup, Failure>>> {
    Box::pin(async move {
        match describe_all(ec2, names).await {
            Ok(groups) => groups
                .into_iter()
                .filter_map(|group| Some((group.auto_scaling_group_name.clone()?, Ok(group))))
                .collect(),
            // One malformed name fails the call, so find it by halves.
            Err(failure) if names.len() > 1 && failure.has_code("ValidationError") => {
                let (left, right) = names.split_at(names.len() / 2);
                let (left, right) = join(describe(ec2, left), describe(ec2, right)).await;
                left.into_iter().chain(right).collect()
            }
            Err(failure) => names.iter().map(|&name| (name.to_owned(), Err(failure.clone()))).collect(),
        }
    })
}

/// `names` must not be empty, as that asks for every group.
pub(super) async fn describe_all(ec2: &Ec2, names: &[&str]) -> Result<Vec<AutoScalingGroup>, Failure> {
    let subject = if let [name] = names { format!("group {name}") } else { "the pools' groups".to_owned() };
    let request = (ec2.aws.autoscaling_client().describe_auto_scaling_groups())
        .set_auto_scaling_group_names(Some(names.iter().map(|&name| name.to_owned()).collect()))
        .max_records(NAMES_PER_CALL as i32);
    call(DESCRIBE_GROUPS, subject, request.into_paginator().items().send().try_collect()).await
}

fn no_such(ec2: &Ec2, group: &Group) -> Failure {
    let region = ec2.aws.config().region().map_or("this region", AsRef::as_ref);
    Failure::missing(format!(
        "there is no Auto Scaling {group} in {region}; check the name, the region and the account"
    ))
}
