//! What Headcount keeps of a pod, which is a small part of it.

use std::time::Duration;

use headcount_core::{Timestamp, Worker, WorkerState};
use k8s_openapi::api::core::v1::{self as core, ContainerStatus};
use kube::ResourceExt;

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
/// The kubelet cuts a longer name short.
const MAX_HOST_NAME_BYTES: usize = 63;
const MAIN_CONTAINER: &str = "kubectl.kubernetes.io/default-container";

pub struct Pod {
    pub uid: String,
    pub grace_period: Option<Duration>,
    pub worker: Worker,
}

impl From<core::Pod> for Pod {
    fn from(pod: core::Pod) -> Self {
        let state = state(&pod);
        let trouble = trouble(&pod).filter(|_| state != WorkerState::Out).map(str::to_owned);
        let created = pod.creation_timestamp().and_then(|time| Timestamp::from_second(time.0.as_second()).ok());
        let worker = tagged(&pod.name_any(), state, created, pod.labels().clone());
        let grace_period = pod.spec.as_ref().and_then(grace_period);
        Self {
            uid: pod.uid().unwrap_or_default(),
            grace_period,
            worker: Worker { trouble, host_names: host_names(&pod), ..worker },
        }
    }
}

/// Those that it has in place of its own name.
fn host_names(pod: &core::Pod) -> Vec<String> {
    let name = pod.name_any();
    match &pod.spec {
        Some(spec) if spec.host_network == Some(true) => {
            let node = spec.node_name.iter().map(String::as_str);
            node.flat_map(|node| [node, node.split('.').next().unwrap_or(node)]).map(str::to_owned).collect()
        }
        Some(core::PodSpec { hostname: Some(hostname), .. }) => vec![hostname.clone()],
        _ if name.len() > MAX_HOST_NAME_BYTES => {
            Vec::from_iter(name.get(..MAX_HOST_NAME_BYTES).map(|cut| cut.trim_end_matches(['-', '.']).to_owned()))
        }
        _ => Vec::new(),
    }
}

pub fn grace_period(spec: &core::PodSpec) -> Option<Duration> {
    spec.termination_grace_period_seconds?.try_into().ok().map(Duration::from_secs)
}

/// A pod that fails its readiness probe may be at work all the same, so readiness plays no part.
fn state(pod: &core::Pod) -> WorkerState {
    match pod.status.as_ref().and_then(|status| status.phase.as_deref()) {
        _ if pod.metadata.deletion_timestamp.is_some() => WorkerState::Out,
        Some("Running") => WorkerState::InService,
        Some("Pending") => WorkerState::Booting,
        _ => WorkerState::Out,
    }
}

/// Why it cannot work.
fn trouble(pod: &core::Pod) -> Option<&str> {
    let status = pod.status.as_ref()?;
    let containers = || status.container_statuses.iter().flatten();
    // A container that runs may have a job, unless the pod names another as its main one.
    if containers().filter_map(|container| container.state.as_ref()).any(|state| state.running.is_some()) {
        let main = pod.annotations().get(MAIN_CONTAINER)?;
        return containers().find(|container| container.name == *main).and_then(container_trouble);
    }
    let init_containers = status.init_container_statuses.iter().flatten();
    if let Some(trouble) = init_containers.chain(containers()).find_map(container_trouble) {
        return Some(trouble);
    }
    let unscheduled =
        status.conditions.iter().flatten().find(|it| it.type_ == "PodScheduled" && it.status == "False")?;
    unscheduled.reason.as_deref().filter(|&reason| reason == "Unschedulable" && state(pod) == WorkerState::Booting)
}

fn container_trouble(container: &ContainerStatus) -> Option<&str> {
    let state = container.state.as_ref()?;
    match (&state.waiting, &state.terminated) {
        (Some(waiting), _) => waiting.reason.as_deref().filter(|reason| CANNOT_START.contains(reason)),
        // Between two back-offs.
        (_, Some(ended)) if ended.exit_code != 0 && container.restart_count > 0 => Some("CrashLoopBackOff"),
        _ => None,
    }
}
