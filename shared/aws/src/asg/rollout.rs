//! Which instances an instance refresh is waiting to replace.

use std::ops::Range;

use aws_sdk_autoscaling::types::{InstanceRefresh, InstanceRefreshStatus as Status, LaunchTemplateSpecification};
use jiff::Timestamp;

use crate::time::from_sdk;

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

/// An instance refresh that has not ended.
pub(super) struct Refresh {
    /// The launch times of the instances that it replaces. `None` while it waits for something other than them.
    launches: Option<Range<Timestamp>>,
    skips_matching: bool,
    target: Option<Template>,
}

impl Refresh {
    pub fn if_active(refresh: &InstanceRefresh) -> Option<Self> {
        let start = from_sdk(refresh.start_time());
        let rollback = from_sdk(refresh.rollback_details().and_then(|details| details.rollback_start_time()));
        let rolls_back = refresh.status() == Some(&Status::RollbackInProgress);
        // No field shows that a phased refresh is pausing at a checkpoint, so it must say that protection holds it up.
        let checkpoints = refresh.preferences().map_or(&[][..], |preferences| preferences.checkpoint_percentages());
        let may_be_pausing = checkpoints.iter().any(|&percent| percent < 100)
            && !refresh.status_reason().is_some_and(|reason| reason.to_lowercase().contains("protect"));
        // A new root volume leaves the instance, and so its launch time, in place.
        let in_place = refresh.strategy().is_some_and(|strategy| strategy.as_str() == "ReplaceRootVolume");
        let launches = match refresh.status()? {
            Status::InProgress if !may_be_pausing => start.map(|start| Timestamp::MIN..start),
            Status::RollbackInProgress => start.zip(rollback).map(|(start, rollback)| start..rollback),
            Status::InProgress | Status::Pending | Status::Baking => None,
            _ => return None,
        };
        let target = refresh.desired_configuration().and_then(|desired| {
            let mixed = desired
                .mixed_instances_policy()
                .and_then(|policy| policy.launch_template()?.launch_template_specification());
            Template::of(desired.launch_template().or(mixed), None)
        });
        Some(Self {
            launches: launches.filter(|_| !in_place),
            skips_matching: refresh.preferences().and_then(|preferences| preferences.skip_matching).unwrap_or(false),
            target: target.filter(|_| !rolls_back),
        })
    }

    pub fn replaces(&self, launched: Timestamp, own: Option<&Template>, groups: Option<&Template>) -> bool {
        let matches = own.is_some() && own == self.target.as_ref().or(groups);
        self.launches.as_ref().is_some_and(|launches| launches.contains(&launched)) && !(self.skips_matching && matches)
    }
}
