//! The settings of each kind of fleet.

mod canonical;

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::access::*;
use super::values::word;
use super::{Custom, Secret};

/// What a pool resizes.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(tag = "kind")]
pub enum FleetConfig {
    /// An EC2 Auto Scaling group.
    Asg(AsgFleet),
    /// An EC2 Spot Fleet of type maintain.
    SpotFleet(SpotFleet),
    /// An ECS service.
    Ecs(EcsFleet),
    /// One process type of a Heroku app.
    Heroku(HerokuFleet),
    /// A Kubernetes Deployment or StatefulSet.
    Kubernetes(KubernetesFleet),
    /// Containers from an image on one Docker engine.
    Docker(DockerFleet),
    /// A replicated Docker Swarm service.
    Swarm(SwarmFleet),
    /// A Marathon app.
    Marathon(MarathonFleet),
    /// Copies of a command on this machine. For the daemon only.
    Processes(ProcessFleet),
    /// Any programs that report and set a size. For the daemon only.
    Command(CommandFleet),
    /// A fleet that the embedding program supplies.
    Custom(Custom),
}

impl FleetConfig {
    /// Its `kind`, as written in the file.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Asg(_) => "asg",
            Self::SpotFleet(_) => "spot-fleet",
            Self::Ecs(_) => "ecs",
            Self::Heroku(_) => "heroku",
            Self::Kubernetes(_) => "kubernetes",
            Self::Docker(_) => "docker",
            Self::Swarm(_) => "swarm",
            Self::Marathon(_) => "marathon",
            Self::Processes(_) => "processes",
            Self::Command(_) => "command",
            Self::Custom(_) => "custom",
        }
    }

    /// Names the fleet, as it is spelt in the settings. Its state is stored under this, so the text must never change.
    pub fn identity(&self) -> String {
        let name = match self {
            Self::Asg(fleet) => fleet.name.clone(),
            Self::SpotFleet(fleet) => fleet.id.clone(),
            Self::Ecs(fleet) => format!("{}/{}", fleet.cluster, fleet.service),
            Self::Heroku(fleet) => format!("{}/{}", fleet.app, fleet.process),
            Self::Kubernetes(fleet) => fleet.identity(),
            Self::Docker(fleet) => at(&fleet.name, fleet.host.as_ref()),
            Self::Swarm(fleet) => at(&fleet.service, fleet.host.as_ref()),
            Self::Marathon(fleet) => at(&format!("/{}", fleet.app.trim_matches('/')), Some(&fleet.url)),
            Self::Processes(ProcessFleet { name, .. })
            | Self::Command(CommandFleet { name, .. })
            | Self::Custom(Custom { name }) => name.clone(),
        };
        format!("{} {name}", self.kind())
    }

    /// Whether it lives on the scaler's own machine, so that the stack cannot use it.
    pub fn is_local(&self) -> bool {
        match self {
            Self::Processes(_) | Self::Command(_) | Self::Custom(_) => true,
            Self::Docker(DockerFleet { host, .. }) | Self::Swarm(SwarmFleet { host, .. }) => {
                host.as_ref().is_none_or(|host| host.url().scheme() == "unix")
            }
            _ => false,
        }
    }

    /// Whether its size is just the workers that it has, and so falls when one dies.
    pub fn has_no_set_size(&self) -> bool {
        matches!(self, Self::Processes(_) | Self::Docker(_))
    }

    /// Whether its workers are EC2 instances, which may be billed by the hour.
    pub fn is_ec2(&self) -> bool {
        matches!(self, Self::Asg(_) | Self::SpotFleet(_))
    }

    /// Whether a released worker is asked to stop and then given as long as it needs.
    pub fn lets_jobs_finish(&self) -> bool {
        matches!(self, Self::Processes(_) | Self::Docker(_))
    }

    /// Whether its workers can protect themselves from scale-in.
    pub fn has_protection(&self) -> bool {
        matches!(self, Self::Asg(_) | Self::Ecs(_) | Self::Custom(_))
    }

    /// A fleet that exists only through Headcount takes its pool's name, unless it has been given one.
    pub(super) fn name_after(&mut self, pool: &str) {
        if let Self::Docker(DockerFleet { name, .. })
        | Self::Processes(ProcessFleet { name, .. })
        | Self::Command(CommandFleet { name, .. }) = self
            && name.is_empty()
        {
            pool.clone_into(name);
        }
    }

    /// What is wrong with the settings, each with its fix.
    pub(super) fn problems(&self) -> Vec<String> {
        match self {
            Self::Asg(AsgFleet { name }) | Self::Custom(Custom { name }) => found([bad_name("name", name)]),
            Self::SpotFleet(fleet) => found([bad_name("id", &fleet.id)]),
            Self::Ecs(fleet) => found([bad_name("cluster", &fleet.cluster), bad_name("service", &fleet.service)]),
            Self::Heroku(fleet) => found([
                not_plain("app", &fleet.app, "-"),
                not_plain("process", &fleet.process, "-_"),
                fleet.api_url.as_ref().and_then(|url| url.not_http("api_url", "api.heroku.com")),
            ]),
            Self::Kubernetes(fleet) => fleet.problems(),
            Self::Docker(fleet) => found([
                bad_engine(fleet.host.as_ref()),
                not_plain("name", &fleet.name, "-_."),
                not_plain("image", &fleet.image, "-_./:@"),
                bad_variable(&fleet.env, &fleet.secrets),
            ]),
            Self::Swarm(fleet) => found([bad_engine(fleet.host.as_ref()), not_plain("service", &fleet.service, "-_.")]),
            Self::Marathon(fleet) => fleet.problems(),
            Self::Processes(ProcessFleet { name, env, secrets, .. })
            | Self::Command(CommandFleet { name, env, secrets, .. }) => {
                found([not_plain("name", name, "-_."), bad_variable(env, secrets)])
            }
        }
    }
}

fn at(name: &str, place: Option<impl std::fmt::Display>) -> String {
    place.map_or_else(|| name.to_owned(), |place| format!("{name} at {place}"))
}

fn bad_engine(host: Option<&Address>) -> Option<String> {
    host?.unlike("host", &["unix:///var/run/docker.sock", "tcp://HOST:2376", "https://HOST:2376", "http://HOST:2375"])
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AsgFleet {
    /// The group's name.
    pub name: String,
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SpotFleet {
    /// The Spot Fleet request's id.
    pub id: String,
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EcsFleet {
    /// The cluster's name or ARN.
    #[serde(default = "default_cluster")]
    pub cluster: String,
    /// The service's name.
    #[serde(alias = "name")]
    pub service: String,
}

fn default_cluster() -> String {
    "default".to_owned()
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HerokuFleet {
    /// The app's name.
    pub app: String,
    /// The process type, as in the Procfile.
    pub process: String,
    /// A token that may scale the app.
    pub api_key: Secret,
    /// The Platform API's address, in place of "https://api.heroku.com".
    pub api_url: Option<Address>,
    /// A private CA or the server's own certificate, trusted in place of the system's CAs.
    pub ca_file: Option<Pem>,
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KubernetesFleet {
    /// A Deployment's name. Give this or `statefulset`.
    pub deployment: Option<String>,
    /// A StatefulSet's name.
    pub statefulset: Option<String>,
    /// Its namespace. The default is that of the context or of the scaler's own pod.
    pub namespace: Option<String>,
    /// A kubeconfig file. The default is KUBECONFIG, then the pod's service account, then ~/.kube/config.
    pub kubeconfig: Option<PathBuf>,
    /// A context in that file, in place of its current one.
    pub context: Option<String>,
    /// The API server's address, for use with `token` and no kubeconfig.
    pub url: Option<Address>,
    /// A bearer token, for `url`.
    pub token: Option<Secret>,
    /// The cluster's CA, for `url`.
    pub ca_file: Option<Pem>,
}

impl KubernetesFleet {
    /// The name of the Deployment or StatefulSet.
    pub fn name(&self) -> &str {
        self.deployment.as_deref().or(self.statefulset.as_deref()).unwrap_or_default()
    }

    fn identity(&self) -> String {
        let kind = if self.deployment.is_some() { "deployment" } else { "statefulset" };
        let name = format!("{kind} {}/{}", self.namespace.as_deref().unwrap_or("default"), self.name());
        let file = self.kubeconfig.as_ref().map(|path| path.display());
        at(&at(&at(&name, self.context.as_ref()), file), self.url.as_ref())
    }

    fn problems(&self) -> Vec<String> {
        let from_file = self.kubeconfig.is_some() || self.context.is_some();
        found([
            problem_if(
                self.deployment.is_some() == self.statefulset.is_some(),
                "give either deployment or statefulset",
            ),
            self.deployment.as_ref().and_then(|name| not_plain("deployment", name, "-.")),
            self.statefulset.as_ref().and_then(|name| not_plain("statefulset", name, "-.")),
            self.namespace.as_ref().and_then(|name| not_plain("namespace", name, "-")),
            self.url.as_ref().and_then(|url| url.not_http("url", "HOST:6443")),
            problem_if(self.url.is_some() && from_file, "it has both url and a kubeconfig's settings; keep one"),
            problem_if(
                self.url.is_none() && (self.token.is_some() || self.ca_file.is_some()),
                "token and ca_file are for url; add url or remove them",
            ),
        ])
    }
}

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

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MarathonFleet {
    /// Marathon's address.
    pub url: Address,
    /// The app's id, such as "/shop/worker".
    pub app: String,
    /// A user for basic authentication.
    pub username: Option<String>,
    /// That user's password.
    pub password: Option<Secret>,
    /// A DC/OS authentication token, in place of a user.
    pub token: Option<Secret>,
    /// A private CA or the server's own certificate, trusted in place of the system's CAs.
    pub ca_file: Option<Pem>,
}

impl MarathonFleet {
    fn problems(&self) -> Vec<String> {
        found([
            self.url.not_http("url", "HOST:8080"),
            self.app.trim_matches('/').split('/').find_map(|part| not_plain("app", part, "-.")),
            problem_if(
                self.username.is_some() != self.password.is_some(),
                "give both username and password, or neither",
            ),
            problem_if(self.token.is_some() && self.password.is_some(), "it has both a token and a password; keep one"),
        ])
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProcessFleet {
    /// What each worker runs.
    pub command: CommandLine,
    /// The name under which its workers are found again. The default is the pool's name.
    #[serde(default)]
    pub name: String,
    /// The workers' working directory. The default is the daemon's.
    pub directory: Option<PathBuf>,
    /// Environment variables, beside the daemon's own.
    #[serde(default)]
    pub env: Variables,
    /// Environment variables whose values are secrets.
    #[serde(default)]
    pub secrets: SecretVariables,
    /// The file to which the workers' output is added. The default is STATE.workers/NAME/output.log.
    pub log: Option<PathBuf>,
    /// The signal that asks a worker to finish its job and end.
    #[serde(default, deserialize_with = "word")]
    pub stop_signal: StopSignal,
}

/// A signal that a worker can catch.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum StopSignal {
    #[default]
    #[serde(alias = "sigterm")]
    Term,
    #[serde(alias = "sigint")]
    Int,
    #[serde(alias = "sigquit")]
    Quit,
    #[serde(alias = "sighup")]
    Hup,
    #[serde(alias = "sigusr1")]
    Usr1,
    #[serde(alias = "sigusr2")]
    Usr2,
}

impl StopSignal {
    /// As in "SIGTERM".
    pub fn name(self) -> String {
        format!("SIG{self:?}").to_uppercase()
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CommandFleet {
    /// A program that prints the size, as in 3 or {"size": 3, "workers": [{"id": "a"}]}.
    pub get: CommandLine,
    /// A program that sets the size, which is added as its last argument.
    pub set: CommandLine,
    /// A program that ends one worker. Two arguments are added: the worker's id, and "shrink" or "replace".
    pub release: Option<CommandLine>,
    /// What to call the fleet. The default is the pool's name.
    #[serde(default)]
    pub name: String,
    /// More environment variables for these programs.
    #[serde(default)]
    pub env: Variables,
    /// Environment variables whose values are secrets.
    #[serde(default)]
    pub secrets: SecretVariables,
}
