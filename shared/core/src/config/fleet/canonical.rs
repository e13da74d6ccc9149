//! One text for all the ways in which a fleet can be spelt.

use std::path::{Component, Path, PathBuf};

use super::{Address, FleetConfig, KubernetesFleet};

const LOCAL_ENGINE: &str = "/run/docker.sock";

impl FleetConfig {
    /// Two settings that give the same text are the same fleet. For comparing only: it is neither shown nor stored.
    pub fn canonical(&self) -> String {
        let name = match self {
            Self::Asg(fleet) => {
                let name = fleet.name.trim();
                name.split_once(":autoScalingGroupName/").map_or(name, |(_, name)| name).to_owned()
            }
            Self::SpotFleet(fleet) => fleet.id.trim().to_lowercase(),
            Self::Ecs(fleet) => format!("{}/{}", ecs_name(&fleet.cluster), ecs_name(&fleet.service)),
            Self::Heroku(fleet) => format!("{}/{}", fleet.app, fleet.process).to_lowercase(),
            Self::Kubernetes(fleet) => workload(fleet),
            Self::Docker(fleet) => format!("{} {}", fleet.name, engine(fleet.host.as_ref())),
            Self::Swarm(fleet) => format!("{} {}", fleet.service.to_lowercase(), engine(fleet.host.as_ref())),
            Self::Marathon(fleet) => format!("{} {}", fleet.app.trim_matches('/').to_lowercase(), server(&fleet.url)),
            Self::Processes(_) | Self::Command(_) | Self::Custom(_) => return self.identity(),
        };
        format!("{} {name}", self.kind())
    }
}

/// An ARN ends with the name.
fn ecs_name(name_or_arn: &str) -> &str {
    name_or_arn.trim().rsplit('/').next().unwrap_or_default()
}

fn workload(fleet: &KubernetesFleet) -> String {
    let kind = if fleet.deployment.is_some() { "deployment" } else { "statefulset" };
    let name = format!("{}/{}", fleet.namespace.as_deref().unwrap_or("default"), fleet.name()).to_lowercase();
    let file = fleet.kubeconfig.as_deref().map(without_dots);
    format!("{kind} {name} {file:?} {:?} {:?}", fleet.context, fleet.url.as_ref().map(server))
}

fn engine(host: Option<&Address>) -> String {
    match host {
        None => LOCAL_ENGINE.to_owned(),
        Some(host) if host.url().scheme() == "unix" => {
            // /var/run is a link to /run.
            without_dots(Path::new(host.url().path())).display().to_string().replacen("/var/run/", "/run/", 1)
        }
        Some(host) => server(host),
    }
}

/// One port of one host is one server, whatever the scheme.
fn server(address: &Address) -> String {
    let url = address.url();
    let host = url.host_str().unwrap_or_default().trim_end_matches('.').to_lowercase();
    let host = if ["127.0.0.1", "[::1]"].contains(&host.as_str()) { "localhost" } else { &host };
    format!("{host}:{}/{}", url.port_or_known_default().unwrap_or(80), url.path().trim_matches('/'))
}

fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for step in path.components() {
        match step {
            Component::CurDir => {}
            Component::ParentDir if plain.file_name().is_some() => {
                plain.pop();
            }
            step => plain.push(step),
        }
    }
    plain
}
