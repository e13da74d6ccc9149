//! What takes a call for each group: instance refreshes, the drain hook, and why launches fail.
//!
//! None of it shows in a group's description, so groups take turns within a rate limit for the whole account. Each
//! call is made once, and a reading goes on without it.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use aws_sdk_autoscaling::types::{Activity, ScalingActivityStatusCode as Status};
use futures::future::{join, join_all};
use headcount_aws::call::optional;
use headcount_aws::time::from_sdk;
use headcount_aws::{call, lock};
use headcount_core::time::{apart, since};
use jiff::Timestamp;
use tokio::time::Instant;

use super::reading::Snapshot;
use super::rollout::Refresh;
use super::{DESCRIBE_ACTIVITIES, DESCRIBE_HOOKS, DESCRIBE_REFRESHES, DRAIN_HOOK, Group, terminate};
use crate::{Ec2, instances};

const ROUND: Duration = Duration::from_secs(9);
const CHECKS_PER_ROUND: usize = 3;
/// A large account gets enough checks to come to every group in this many rounds. A refresh gives up on protected
/// instances after an hour.
const ROUNDS_FOR_ALL: usize = 40;
const REFRESH_CHECK_INTERVAL: Duration = Duration::from_secs(55);
const HOOK_CHECK_INTERVAL: Duration = Duration::from_secs(900);
/// A group whose instances come from different templates has its turn this many times as often.
const DRIFT_URGENCY: u32 = 4;
const SHORTFALLS_PER_BATCH: usize = 5;
const ACTIVITIES_READ: i32 = 20;
/// An older failure is not the cause of the present shortfall.
const FAILURE_TTL: Duration = Duration::from_secs(3600);

/// What is remembered of a group between readings.
#[derive(Default)]
pub(super) struct Watch {
    pub instances: instances::Known,
    /// The hook's tag is there, and the hook is not.
    pub hook_lost: bool,
    pub launch_failure: Option<String>,
    /// The newest instance refresh, if it has ended and passed protected instances by.
    pub skipping_refresh: Option<Refresh>,
    pub all_protected: bool,
    hooked: bool,
    /// No protection could hold up a refresh.
    unprotected: bool,
    drifted: bool,
    refreshing: bool,
    refresh_checked: Option<Timestamp>,
    hook_checked: Option<Timestamp>,
    activities_checked: Option<Timestamp>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Check {
    Refresh,
    Hook,
}

impl Watch {
    /// Takes in a new description.
    pub fn note(&mut self, snapshot: &Snapshot) -> &instances::Known {
        self.hooked = snapshot.fleet.controls.as_ref().is_some_and(|controls| controls.drain_hook);
        self.unprotected = !snapshot.fleet.workers.iter().any(|worker| worker.protected == Some(true));
        self.all_protected = terminate::is_all_protected(&snapshot.fleet);
        self.drifted = snapshot.has_drifted();
        if !snapshot.is_short() {
            self.launch_failure = None;
            self.activities_checked = None;
        }
        &self.instances
    }

    /// How many times over the check is due, in thousandths, if it is.
    fn urgency(&self, check: Check, now: Timestamp) -> Option<u128> {
        let (wanted, last, every) = match check {
            Check::Refresh => (!self.unprotected && !self.refreshing, self.refresh_checked, REFRESH_CHECK_INTERVAL),
            Check::Hook => (self.hooked, self.hook_checked, HOOK_CHECK_INTERVAL),
        };
        let waited = apart(last.unwrap_or(Timestamp::UNIX_EPOCH), now);
        let weight = if check == Check::Refresh && self.drifted { DRIFT_URGENCY } else { 1 };
        (wanted && waited >= every).then(|| (waited * weight).as_millis() * 1000 / every.as_millis())
    }
}

#[derive(Default)]
pub(super) struct RateLimit(Mutex<Round>);

#[derive(Default)]
struct Round {
    began: Timestamp,
    checks: usize,
}

impl RateLimit {
    /// The most urgent checks of all groups that the round still allows.
    fn spend(&self, members: &[Arc<Group>], now: Timestamp) -> Vec<(Arc<Group>, Check)> {
        let mut round = lock(&self.0);
        if apart(round.began, now) >= ROUND {
            *round = Round { began: now, checks: 0 };
        }
        let left = members.len().div_ceil(ROUNDS_FOR_ALL).max(CHECKS_PER_ROUND).saturating_sub(round.checks);
        if left == 0 {
            return Vec::new();
        }
        let all = members.iter().flat_map(|group| [(group, Check::Refresh), (group, Check::Hook)]);
        let mut due: Vec<_> =
            all.filter_map(|(group, check)| Some((lock(&group.watch).urgency(check, now)?, group, check))).collect();
        // Members come in the order of a randomly keyed map, so short-lived processes favour no group.
        due.sort_by_key(|&(urgency, ..)| Reverse(urgency));
        due.truncate(left);
        round.checks += due.len();
        for &(_, group, check) in &due {
            let mut watch = lock(&group.watch);
            match check {
                Check::Refresh => watch.refresh_checked = Some(now),
                Check::Hook => watch.hook_checked = Some(now),
            }
        }
        due.into_iter().map(|(_, group, check)| (Arc::clone(group), check)).collect()
    }
}

/// Makes the checks that are due, and follows the refreshes of these groups. Returns the active ones by group.
pub(super) async fn run_due_checks(ec2: &Ec2, snapshots: &[Snapshot], deadline: Instant) -> HashMap<String, Refresh> {
    let due = ec2.groups.rate_limit.spend(&ec2.groups.members(), ec2.aws.now());
    let due_for = |kind| due.iter().filter(move |(_, check)| *check == kind).map(|(group, _)| group);
    let followed = snapshots.iter().map(|snapshot| &snapshot.group).filter(|group| lock(&group.watch).refreshing);
    let refreshes = join_all(due_for(Check::Refresh).chain(followed).map(|group| check_refresh(ec2, group, deadline)));
    let hooks = join_all(due_for(Check::Hook).map(|group| check_hook(ec2, group, deadline)));
    let (refreshes, _) = join(refreshes, hooks).await;
    refreshes.into_iter().flatten().collect()
}

async fn check_refresh(ec2: &Ec2, group: &Group, deadline: Instant) -> Option<(String, Refresh)> {
    // The newest comes first, and only it can be active.
    let request = ec2.aws.autoscaling_client_once().describe_instance_refreshes().auto_scaling_group_name(&group.name);
    let reply = optional(deadline, call(DESCRIBE_REFRESHES, group, request.max_records(1).send())).await.ok()?;
    let newest = reply.instance_refreshes().first();
    let refresh = newest.and_then(Refresh::if_active);
    let mut watch = lock(&group.watch);
    watch.refreshing = refresh.is_some();
    watch.skipping_refresh = newest.and_then(Refresh::if_it_skipped);
    Some((group.name.clone(), refresh?))
}

async fn check_hook(ec2: &Ec2, group: &Group, deadline: Instant) {
    let request = ec2.aws.autoscaling_client_once().describe_lifecycle_hooks().auto_scaling_group_name(&group.name);
    if let Ok(reply) = optional(deadline, call(DESCRIBE_HOOKS, group, request.send())).await {
        lock(&group.watch).hook_lost =
            !reply.lifecycle_hooks().iter().any(|hook| hook.lifecycle_hook_name() == Some(DRAIN_HOOK));
    }
}

/// Reads one page of the activities of a few of the groups that are short of instances, those that waited longest.
pub(super) async fn explain_shortfalls(ec2: &Ec2, snapshots: &[Snapshot], deadline: Instant) {
    let unexplained =
        snapshots.iter().filter(|snapshot| snapshot.is_short() && snapshot.fleet.launch_failure.is_none());
    let mut groups: Vec<&Group> = unexplained.map(|snapshot| &*snapshot.group).collect();
    groups.sort_by_cached_key(|group| lock(&group.watch).activities_checked);
    groups.truncate(SHORTFALLS_PER_BATCH);
    join_all(groups.into_iter().map(|group| explain_shortfall(ec2, group, deadline))).await;
}

async fn explain_shortfall(ec2: &Ec2, group: &Group, deadline: Instant) {
    lock(&group.watch).activities_checked = Some(ec2.aws.now());
    let request = ec2.aws.autoscaling_client_once().describe_scaling_activities().auto_scaling_group_name(&group.name);
    if let Ok(reply) =
        optional(deadline, call(DESCRIBE_ACTIVITIES, group, request.max_records(ACTIVITIES_READ).send())).await
    {
        lock(&group.watch).launch_failure = launch_failure(reply.activities(), ec2.aws.now());
    }
}

/// Why the newest launch into the group that has ended failed, if it did.
fn launch_failure(activities: &[Activity], now: Timestamp) -> Option<String> {
    let is_launch = |activity: &&Activity| {
        let description = activity.description().unwrap_or_default();
        description.starts_with("Launching") && !description.contains("into warm pool")
    };
    let has_ended = |activity: &&Activity| {
        matches!(activity.status_code, Some(Status::Successful | Status::Failed | Status::Cancelled))
    };
    let newest = activities.iter().filter(is_launch).filter(has_ended).max_by_key(|activity| activity.start_time)?;
    let is_recent = from_sdk(newest.start_time()).is_some_and(|start| since(start, now) < FAILURE_TTL);
    let cause =
        newest.status_message().or(newest.description()).filter(|_| newest.status_code != Some(Status::Successful));
    cause.filter(|_| is_recent).map(str::to_owned)
}
