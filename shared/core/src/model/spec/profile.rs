//! When, where and how much a queue may be processed.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ClockTime, Days, Hours, NodeGroup, Problem, Zone, number, period_at, week};
use crate::model::Worker;

/// When, on which workers and with how many slots a queue may be processed.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    /// The workers that may process it. The default is every worker.
    pub node_group: Option<String>,
    /// The zone of the periods' times, as in "Europe/London".
    #[serde(default)]
    #[schemars(extend("default" = "UTC"))]
    pub time_zone: Zone,
    /// The first period that matches wins. When none does, the profile is closed.
    #[serde(default)]
    pub periods: Vec<Period>,
    /// Its share of a pool's slots beside the other profiles.
    #[serde(default = "number::<1>")]
    pub weight: u32,

    /// The group that `node_group` names.
    #[serde(skip)]
    pub group: Option<NodeGroup>,
}

/// Hours in which a profile is open.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Period {
    /// The days on which it starts. The default is every day.
    #[serde(default)]
    pub days: Days,
    /// Local time, as in "9:00".
    pub start: ClockTime,
    /// An end that is not after the start is on the next day.
    pub end: ClockTime,
    /// The most jobs at once on one worker.
    pub max_node_threads: Option<u32>,
    /// The most jobs at once on all workers together.
    pub max_cluster_threads: Option<u32>,
}

impl From<&Period> for Hours {
    fn from(period: &Period) -> Self {
        Self { days: period.days, start: period.start, end: period.end }
    }
}

/// What a profile allows at one instant. A cap of `None` is no cap.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Opening {
    pub open: bool,
    pub max_node_threads: Option<u32>,
    pub max_cluster_threads: Option<u32>,
}

impl Opening {
    pub const CLOSED: Self = Self { open: false, max_node_threads: None, max_cluster_threads: None };
    pub const UNRESTRICTED: Self = Self { open: true, ..Self::CLOSED };

    /// Whether any job can start: a cap of zero is as good as closed.
    pub fn admits_jobs(&self) -> bool {
        self.open && self.max_node_threads != Some(0) && self.max_cluster_threads != Some(0)
    }
}

impl Profile {
    pub fn at(&self, now: Timestamp) -> Opening {
        self.opening(period_at(&self.periods, &self.time_zone, now))
    }

    /// What the period with this index allows.
    pub fn opening(&self, period: Option<usize>) -> Opening {
        match period.map(|index| &self.periods[index]) {
            Some(&Period { max_node_threads, max_cluster_threads, .. }) if self.is_enabled() => {
                Opening { open: true, max_node_threads, max_cluster_threads }
            }
            _ => Opening::CLOSED,
        }
    }

    /// When what it allows next changes.
    pub fn next_change(&self, now: Timestamp) -> Option<Timestamp> {
        let present = self.at(now);
        week::next_time(&self.periods, &self.time_zone, now, |period| self.opening(period) != present)
    }

    /// When a grant of all of a worker's `slots` that it allows now must end. Ending it sooner would stop a guard's
    /// worker for nothing.
    pub(crate) fn grant_ends(&self, slots: u32, now: Timestamp) -> Option<Timestamp> {
        let present = self.at(now);
        if !present.admits_jobs() || present.max_cluster_threads.is_some() {
            return self.next_change(now);
        }
        let granted = present.max_node_threads.map_or(slots, |cap| cap.min(slots));
        week::next_time(&self.periods, &self.time_zone, now, |period| {
            let next = self.opening(period);
            !next.admits_jobs()
                || next.max_cluster_threads.is_some()
                || next.max_node_threads.is_some_and(|cap| cap < granted)
        })
    }

    /// When it next admits jobs, as in "Mon 22:00 Europe/London".
    pub fn next_opening(&self, now: Timestamp) -> Option<String> {
        let at = week::next_time(&self.periods, &self.time_zone, now, |period| self.opening(period).admits_jobs())?;
        Some(format!("{} {}", self.time_zone.0.to_datetime(at).strftime("%a %H:%M"), self.time_zone))
    }

    /// Whether the worker is in the profile's node group.
    pub fn runs_on(&self, worker: &Worker) -> bool {
        self.group.as_ref().is_none_or(|group| group.contains(worker))
    }

    fn is_enabled(&self) -> bool {
        self.group.as_ref().is_none_or(|group| group.enabled)
    }

    fn openings(&self) -> impl Iterator<Item = Opening> {
        week::periods_in_force(&self.periods).into_iter().map(|period| self.opening(period))
    }

    pub fn has_cluster_cap(&self) -> bool {
        self.periods.iter().any(|period| period.max_cluster_threads.is_some())
    }

    /// The lowest cluster cap of the week, with closed hours as zero.
    pub(crate) fn least_cluster_threads(&self) -> Option<u32> {
        self.openings().filter_map(|at| if at.admits_jobs() { at.max_cluster_threads } else { Some(0) }).min()
    }

    /// Why no job can ever start.
    pub fn never_opens(&self) -> Option<Problem> {
        let includes_none = |group: &NodeGroup| group.include.as_ref().is_some_and(Vec::is_empty);
        if !self.is_enabled() {
            Some(Problem::new(&["node_group"], "its node group is disabled", "set enabled = true"))
        } else if self.group.as_ref().is_some_and(includes_none) {
            Some(Problem::new(&["node_group"], "its node group includes no worker", "list some"))
        } else if self.periods.is_empty() {
            Some(Problem::new(&["periods"], "it has no periods", "add one"))
        } else if !self.openings().any(|opening| opening.admits_jobs()) {
            Some(Problem::new(&["periods"], "every period in force has a cap of 0", "raise one"))
        } else {
            None
        }
    }
}
