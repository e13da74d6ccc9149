//! Which instances an instance refresh is waiting to replace, or has passed by for their protection.

use std::ops::Range;

use aws_sdk_autoscaling::types::{
    InstanceRefresh, InstanceRefreshStatus as Status, LaunchTemplateSpecification, ScaleInProtectedInstances,
};
use headcount_aws::time::from_sdk;
use jiff::Timestamp;

/// A launch template's id and version, or a launch configuration's name.
#[derive(PartialEq, Eq)]
pub(super) struct Template {
    name: String,
    version: Option<String>,
}

impl Template {
    pub fn of(template: Option<&LaunchTemplateSpecification>, configuration: Option<&str>) -> Option<Self> {
        let Some(template) = template else {
            return Some(Self { name: configuration?.to_owned(), version: None });
        };
        let name = template.launch_template_id().or(template.launch_template_name())?.to_owned();
        Some(Self { name, version: Some(template.version().unwrap_or("$Default").to_owned()) })
    }

    /// A group may ask for `$Latest` or `$Default`, while an instance always has a number.
    pub fn is_exact(&self) -> bool {
        !self.version.as_ref().is_some_and(|version| version.starts_with('$'))
    }
}

/// An instance refresh that is yet to have its effect on some instances.
pub(super) struct Refresh {
    /// The launch times of the instances that it replaces. `None` while it waits for something other than them.
    launches: Option<Range<Timestamp>>,
    skips_matching: bool,
    target: Option<Template>,
}

/// What a refresh does to the instances.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    Forward,
    Back,
    Paused,
}

impl Refresh {
    pub fn if_active(refresh: &InstanceRefresh) -> Option<Self> {
        // No field shows that a phased refresh is pausing at a checkpoint, so it must say that protection holds it up.
        let may_be_pausing = checkpoints(refresh).iter().any(|&percent| percent < 100)
            && !refresh.status_reason().is_some_and(|reason| reason.to_lowercase().contains("protect"));
        let direction = match refresh.status()? {
            Status::InProgress if !may_be_pausing => Direction::Forward,
            Status::RollbackInProgress => Direction::Back,
            Status::InProgress | Status::Pending | Status::Baking => Direction::Paused,
            _ => return None,
        };
        Some(Self::new(refresh, direction))
    }

    /// With `Ignore`, the default of the console and of Terraform, a refresh leaves every protected instance as it is
    /// and succeeds.
    pub fn if_it_skipped(refresh: &InstanceRefresh) -> Option<Self> {
        if refresh.preferences()?.scale_in_protected_instances() != Some(&ScaleInProtectedInstances::Ignore) {
            return None;
        }
        let is_for_all = checkpoints(refresh).last().is_none_or(|&percent| percent == 100);
        match refresh.status()? {
            Status::Successful if is_for_all => Some(Self::new(refresh, Direction::Forward)),
            Status::RollbackSuccessful => Some(Self::new(refresh, Direction::Back)),
            _ => None,
        }
    }

    fn new(refresh: &InstanceRefresh, direction: Direction) -> Self {
        let start = from_sdk(refresh.start_time());
        let rollback = from_sdk(refresh.rollback_details().and_then(|details| details.rollback_start_time()));
        let launches = match direction {
            Direction::Forward => start.map(|start| Timestamp::MIN..start),
            Direction::Back => start.zip(rollback).map(|(start, rollback)| start..rollback),
            Direction::Paused => None,
        };
        // A new root volume leaves the instance, and so its launch time, in place.
        let in_place = refresh.strategy().is_some_and(|strategy| strategy.as_str() == "ReplaceRootVolume");
        let target = refresh.desired_configuration().and_then(|desired| {
            let mixed = desired
                .mixed_instances_policy()
                .and_then(|policy| policy.launch_template()?.launch_template_specification());
            Template::of(desired.launch_template().or(mixed), None)
        });
        Self {
            launches: launches.filter(|_| !in_place),
            skips_matching: refresh.preferences().and_then(|preferences| preferences.skip_matching).unwrap_or(false),
            target: target.filter(|_| direction != Direction::Back),
        }
    }

    pub fn replaces(&self, launched: Timestamp, own: Option<&Template>, groups: Option<&Template>) -> bool {
        let matches = own.is_some() && own == self.target.as_ref().or(groups);
        self.launches.as_ref().is_some_and(|launches| launches.contains(&launched)) && !(self.skips_matching && matches)
    }
}

fn checkpoints(refresh: &InstanceRefresh) -> &[i32] {
    refresh.preferences().map_or(&[], |preferences| preferences.checkpoint_percentages())
}
