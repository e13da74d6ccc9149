//! Which workers a node group holds.

use schemars::JsonSchema;
use serde::Deserialize;
use wildmatch::WildMatch;

use crate::model::Worker;

/// A named set of workers.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NodeGroup {
    /// A disabled group processes nothing.
    #[serde(default = "yes")]
    pub enabled: bool,
    /// Only these workers.
    pub include: Option<Vec<Selector>>,
    /// All workers but these, so that new ones join on their own.
    pub exclude: Option<Vec<Selector>>,
}

fn yes() -> bool {
    true
}

/// Picks the workers that match every key given.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Selector {
    /// A worker's id.
    pub id: Option<String>,
    /// A pattern for its name, with * and ?.
    pub name: Option<String>,
    /// "key=value", or "key" for any value.
    pub tag: Option<String>,
    /// Its availability zone.
    pub zone: Option<String>,
    /// Its instance type.
    pub instance_type: Option<String>,
}

impl NodeGroup {
    /// A worker whose labels could not be read is in no group that selects by them.
    pub fn contains(&self, worker: &Worker) -> bool {
        self.enabled
            && self.include.as_ref().is_none_or(|list| list.iter().any(|entry| entry.matches(worker) == Some(true)))
            && self.exclude.iter().flatten().all(|entry| entry.matches(worker) == Some(false))
    }

    pub(crate) fn leaves_some_out(&self) -> bool {
        self.include.is_some() || self.exclude.as_ref().is_some_and(|list| !list.is_empty())
    }

    pub fn selectors(&self) -> impl Iterator<Item = &Selector> {
        self.include.iter().chain(&self.exclude).flatten()
    }

    pub(crate) fn selects_by_zone(&self) -> bool {
        self.selectors().any(|entry| entry.zone.is_some())
    }

    /// What a launch would bring the group, judging by the `live` workers and the `members` among them.
    pub(crate) fn prospect(&self, live: u32, members: u32) -> Prospect {
        let only_by_id = |list: &Vec<Selector>| list.iter().all(|entry| entry.id.is_some());
        match (&self.include, &self.exclude) {
            (Some(include), _) if only_by_id(include) => Prospect::None,
            (Some(_), _) if members == 0 => Prospect::Doubtful,
            (None, Some(exclude)) if members == 0 && live > 0 && !only_by_id(exclude) => Prospect::Doubtful,
            _ => Prospect::Joins,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Prospect {
    /// A new worker would be in the group.
    Joins,
    /// Only a launch can tell.
    Doubtful,
    /// No new worker can be in the group.
    None,
}

impl Selector {
    /// `None` when that depends on labels that are not known yet.
    fn matches(&self, worker: &Worker) -> Option<bool> {
        let Some(labels) = &worker.labels else {
            return self.id.as_ref().and_then(|id| (**id != *worker.id).then_some(false));
        };
        let same = |wanted: &Option<String>, actual: &Option<String>| {
            wanted
                .as_ref()
                .is_none_or(|wanted| actual.as_ref().is_some_and(|actual| wanted.eq_ignore_ascii_case(actual)))
        };
        let name = labels.name.as_deref().unwrap_or(&worker.id);
        let has_tag = |tag: &String| match tag.split_once('=') {
            Some((key, value)) => labels.tags.get(key.trim()).is_some_and(|actual| actual == value.trim()),
            None => labels.tags.contains_key(tag.trim()),
        };
        Some(
            self.id.as_ref().is_none_or(|id| **id == *worker.id)
                && self.name.as_ref().is_none_or(|pattern| WildMatch::new(pattern).matches(name))
                && self.tag.as_ref().is_none_or(has_tag)
                && same(&self.zone, &labels.zone)
                && same(&self.instance_type, &labels.instance_type),
        )
    }
}
