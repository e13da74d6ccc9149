//! A Docker engine, and the two kinds of fleet that it can hold.
//!
//! It uses no client library. `bollard` reads a reply of any size, and its typed service spec would drop the fields
//! that it does not know from a Swarm update.

mod containers;
mod image;
mod swarm;

use std::path::Path;

use headcount_config::{
    Address, CommandLine, FleetSettings, NameChecks, Pem, SecretVariables, StopSignal, Variables, without_dots,
};
use headcount_core::Failure;
use headcount_core::spec::{FleetAbilities, Problems, word};
use http::Method;
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use crate::Context;
use crate::failures::short;
use crate::web::{Call, Route, Web, below};

const DEFAULT_HOST: &str = "unix:///var/run/docker.sock";
const TLS_PORT: u16 = 2376;

/// Containers from an image on one Docker engine.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DockerFleet {
    /// The workers' image. A public one is pulled if the engine lacks it.
    pub image: String,
    /// The value of the label `headcount.fleet`, by which its containers are found. The default is the pool's name.
    #[serde(default)]
    pub name: String,
    /// In place of the image's own command.
    pub command: Option<CommandLine>,
    /// Environment variables for each container.
    #[serde(default)]
    pub env: Variables,
    /// Environment variables whose values are secrets.
    #[serde(default)]
    pub secrets: SecretVariables,
    /// The network that each container joins.
    pub network: Option<String>,
    /// Mounts, as in "/srv/data:/data:ro".
    #[serde(default)]
    pub volumes: Vec<String>,
    /// The signal that asks a worker to finish its job and end.
    #[serde(default, deserialize_with = "word")]
    pub stop_signal: StopSignal,
    /// The engine's address. The default is DOCKER_HOST, then "unix:///var/run/docker.sock".
    pub host: Option<Address>,
    /// A private CA or the server's own certificate, trusted in place of the system's CAs.
    pub ca_file: Option<Pem>,
    /// A client certificate followed by its key.
    pub client_cert: Option<Pem>,
}

impl FleetSettings for DockerFleet {
    fn identity(&self) -> String {
        on_engine(&self.name, self.host.as_ref())
    }

    fn canonical(&self) -> String {
        format!("{} {}", self.name, canonical_engine(self.host.as_ref()))
    }

    fn abilities(&self) -> FleetAbilities {
        FleetAbilities {
            lets_jobs_finish: true,
            has_no_set_size: true,
            is_local: is_local(self.host.as_ref()),
            owner_mark: Some("the containers that have its headcount.owner label"),
            ..FleetAbilities::default()
        }
    }

    fn name_after(&mut self, pool: &str) {
        if self.name.is_empty() {
            self.name = pool.to_owned();
        }
    }

    fn check(&self, problems: &mut Problems) {
        check_engine(self.host.as_ref(), problems);
        problems.check_plain_name("name", &self.name, "-_.");
        problems.check_plain_name("image", &self.image, "-_./:@");
        problems.check_variables(&self.env, &self.secrets);
    }
}

/// A replicated Docker Swarm service.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SwarmFleet {
    /// The service's name or id.
    #[serde(alias = "name")]
    pub service: String,
    /// A manager's address. The default is DOCKER_HOST, then "unix:///var/run/docker.sock".
    pub host: Option<Address>,
    /// A private CA or the server's own certificate, trusted in place of the system's CAs.
    pub ca_file: Option<Pem>,
    /// A client certificate followed by its key.
    pub client_cert: Option<Pem>,
}

impl FleetSettings for SwarmFleet {
    fn identity(&self) -> String {
        on_engine(&self.service, self.host.as_ref())
    }

    fn canonical(&self) -> String {
        format!("{} {}", self.service.to_lowercase(), canonical_engine(self.host.as_ref()))
    }

    fn abilities(&self) -> FleetAbilities {
        FleetAbilities {
            is_local: is_local(self.host.as_ref()),
            owner_mark: Some("the service's headcount.owner label"),
            ..FleetAbilities::default()
        }
    }

    fn check(&self, problems: &mut Problems) {
        check_engine(self.host.as_ref(), problems);
        problems.check_plain_name("service", &self.service, "-_.");
    }
}

fn on_engine(name: &str, host: Option<&Address>) -> String {
    host.map_or_else(|| name.to_owned(), |host| format!("{name} at {host}"))
}

fn is_local(host: Option<&Address>) -> bool {
    host.is_none_or(|host| host.url().scheme() == "unix")
}

fn canonical_engine(host: Option<&Address>) -> String {
    match host {
        None => "/run/docker.sock".to_owned(),
        Some(socket) if is_local(host) => {
            // /var/run is a link to /run.
            without_dots(Path::new(socket.url().path())).display().to_string().replacen("/var/run/", "/run/", 1)
        }
        Some(server) => server.canonical(),
    }
}

fn check_engine(host: Option<&Address>, problems: &mut Problems) {
    let examples = ["unix:///var/run/docker.sock", "tcp://HOST:2376", "https://HOST:2376", "http://HOST:2375"];
    if let Some(host) = host {
        host.check("host", &examples, problems);
    }
}

/// An engine's API below one path: its root, or that of one version.
#[derive(Clone)]
struct Engine {
    web: Web,
    base: Url,
}

impl Engine {
    fn new(
        host: &Option<Address>,
        ca: &Option<Pem>,
        client_cert: &Option<Pem>,
        context: &Context,
    ) -> Result<Self, Failure> {
        let host = match (host, std::env::var("DOCKER_HOST")) {
            (Some(host), _) => Ok(host.clone()),
            (None, Ok(host)) if !host.is_empty() => Address::try_from(host),
            (None, _) => Address::try_from(DEFAULT_HOST.to_owned()),
        };
        let host = host.map_err(|problem| Failure::refused(format!("DOCKER_HOST: {problem}")))?;
        let mut route = Route { client_cert: client_cert.clone(), ..Route::trusting(ca) };
        let base = match host.url().scheme() {
            "unix" => {
                route.socket = host.url().to_file_path().ok().or_else(|| Some(host.url().path().into()));
                "http://localhost".to_owned()
            }
            "tcp" => {
                let tls = ca.is_some() || client_cert.is_some() || host.url().port() == Some(TLS_PORT);
                host.to_string().replacen("tcp", if tls { "https" } else { "http" }, 1)
            }
            "http" | "https" => host.to_string(),
            _ => return Err(Failure::refused(format!("Docker cannot be reached as {host}; use unix:// or tcp://"))),
        };
        Ok(Self { web: Web::new("Docker", route, context), base: Url::parse(&base).map_err(Failure::refused)? })
    }

    /// The engine's own version of the API. An older one could leave fields out of a spec that is sent back.
    async fn current(&self) -> Result<Self, Failure> {
        let reply =
            self.call(Method::GET, &["_ping"]).send().await.and_then(|reply| reply.ok()).map_err(Failure::unsent)?;
        let unversioned = || Failure::refused(format!("{} names no API version, so it is no engine", reply.source));
        let version = format!("v{}", short(reply.header("api-version").ok_or_else(unversioned)?));
        Ok(Self { web: self.web.clone(), base: below(&self.base, [version.as_str()]) })
    }

    fn call(&self, method: Method, path: &[&str]) -> Call<'_> {
        self.web.call(method, below(&self.base, path.iter().copied()))
    }
}

/// What a container's host name is unless it has been given another.
fn host_name(container_id: &str) -> String {
    container_id.chars().take(12).collect()
}
