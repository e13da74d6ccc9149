//! A pod as the API server has it.

use std::collections::BTreeMap;

use headcount_core::{Timestamp, Worker, WorkerState};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::fleets::tagged;

/// The reasons for which a container waits on something that is wrong.
const CANNOT_START: [&str; 8] = [
    "CrashLoopBackOff",
    "CreateContainerConfigError",
    "CreateContainerError",
    "ErrImageNeverPull",
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "RunContainerError",
];

#[derive(Deserialize)]
pub struct Pod {
    pub metadata: Metadata,
    #[serde(default)]
    status: PodStatus,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub uid: String,
    pub creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<Timestamp>,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    #[serde(default)]
    annotations: Annotations,
    #[serde(default)]
    pub owner_references: Vec<Controller>,
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "kubectl.kubernetes.io/default-container")]
    main_container: Option<String>,
}

#[derive(Deserialize)]
pub struct Controller {
    pub kind: String,
    pub name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    phase: String,
    conditions: Vec<Condition>,
    init_container_statuses: Vec<Container>,
    container_statuses: Vec<Container>,
}

#[derive(Deserialize)]
struct Condition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
    reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Container {
    name: String,
    #[serde(default)]
    restart_count: u32,
    #[serde(default)]
    state: ContainerState,
}

#[derive(Default, Deserialize)]
struct ContainerState {
    running: Option<IgnoredAny>,
    waiting: Option<Waiting>,
    terminated: Option<Terminated>,
}

#[derive(Deserialize)]
struct Waiting {
    reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Terminated {
    exit_code: i32,
}

impl Container {
    fn trouble(&self) -> Option<&str> {
        match (&self.state.waiting, &self.state.terminated) {
            (Some(waiting), _) => waiting.reason.as_deref().filter(|reason| CANNOT_START.contains(reason)),
            // Between two back-offs.
            (_, Some(ended)) if ended.exit_code != 0 && self.restart_count > 0 => Some("CrashLoopBackOff"),
            _ => None,
        }
    }
}

impl Pod {
    /// A pod that fails its readiness probe may be at work all the same, so readiness plays no part.
    pub fn state(&self) -> WorkerState {
        match self.status.phase.as_str() {
            _ if self.metadata.deletion_timestamp.is_some() => WorkerState::Out,
            "Running" => WorkerState::InService,
            "Pending" => WorkerState::Booting,
            _ => WorkerState::Out,
        }
    }

    /// Why it cannot work. A container that runs may have a job, unless the pod says that another is its main one.
    fn trouble(&self) -> Option<&str> {
        let PodStatus { conditions, init_container_statuses: before, container_statuses: containers, .. } =
            &self.status;
        if containers.iter().any(|container| container.state.running.is_some()) {
            let main = self.metadata.annotations.main_container.as_ref()?;
            return containers.iter().find(|container| container.name == *main)?.trouble();
        }
        let unplaced = conditions.iter().find(|it| it.kind == "PodScheduled" && it.status == "False");
        let unschedulable = unplaced.and_then(|it| it.reason.as_deref()).filter(|reason| *reason == "Unschedulable");
        let unschedulable = unschedulable.filter(|_| self.state() == WorkerState::Booting);
        before.iter().chain(containers).find_map(Container::trouble).or(unschedulable)
    }

    pub fn into_worker(self) -> Worker {
        let state = self.state();
        let trouble = self.trouble().filter(|_| state != WorkerState::Out).map(str::to_owned);
        Worker { trouble, ..tagged(&self.metadata.name, state, self.metadata.creation_timestamp, self.metadata.labels) }
    }
}
