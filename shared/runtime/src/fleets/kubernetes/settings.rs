//! A Kubernetes workload's settings.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use headcount_config::{Address, FleetSettings, NameChecks, Pem, Secret, without_dots};
use headcount_core::Failure;
use headcount_core::spec::{FleetAbilities, Pool, Problems};
use headcount_engine::Fleet;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Context, FleetBackend};

/// A Kubernetes Deployment or StatefulSet.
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

    fn workload(&self) -> String {
        let kind = if self.deployment.is_some() { "deployment" } else { "statefulset" };
        format!("{kind} {}/{}", self.namespace.as_deref().unwrap_or("default"), self.name())
    }
}

impl FleetSettings for KubernetesFleet {
    fn identity(&self) -> String {
        let mut parts = vec![self.workload()];
        parts.extend(self.context.clone());
        parts.extend(self.kubeconfig.as_ref().map(|path| path.display().to_string()));
        parts.extend(self.url.as_ref().map(Address::to_string));
        parts.join(" at ")
    }

    fn canonical(&self) -> String {
        let file = self.kubeconfig.as_deref().map(without_dots);
        let server = self.url.as_ref().map(Address::canonical);
        format!("{} {file:?} {:?} {server:?}", self.workload().to_lowercase(), self.context)
    }

    fn abilities(&self) -> FleetAbilities {
        FleetAbilities { owner_mark: Some("the workload's headcount/owner annotation"), ..FleetAbilities::default() }
    }

    fn check(&self, problems: &mut Problems) {
        match (&self.deployment, &self.statefulset) {
            (Some(name), None) => problems.check_plain_name("deployment", name, "-."),
            (None, Some(name)) => problems.check_plain_name("statefulset", name, "-."),
            _ => {
                let fix = "give either deployment or statefulset";
                problems.add(&["deployment", "statefulset"], "it must name one workload", fix);
            }
        }
        if let Some(namespace) = &self.namespace {
            problems.check_plain_name("namespace", namespace, "-");
        }
        if let Some(url) = &self.url {
            url.check_http("url", "HOST:6443", problems);
            if self.kubeconfig.is_some() || self.context.is_some() {
                problems.add(&["url", "kubeconfig"], "it has both url and a kubeconfig's settings", "keep one");
            }
        } else if self.token.is_some() || self.ca_file.is_some() {
            problems.add(&["token", "ca_file"], "token and ca_file are for url", "add url or remove them");
        }
    }
}

#[async_trait]
impl FleetBackend for KubernetesFleet {
    async fn connect(&self, pool: &Pool, context: &Context) -> Result<Arc<dyn Fleet>, Failure> {
        Ok(Arc::new(super::Kubernetes::new(self, pool, context)))
    }
}
