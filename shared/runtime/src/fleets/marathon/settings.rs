//! A Marathon app's settings.

use std::sync::Arc;

use async_trait::async_trait;
use headcount_config::{Address, FleetSettings, NameChecks, Pem, Secret};
use headcount_core::Failure;
use headcount_core::spec::{Pool, Problems};
use headcount_engine::Fleet;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Context, FleetBackend};

/// A Marathon app.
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

impl FleetSettings for MarathonFleet {
    fn identity(&self) -> String {
        format!("/{} at {}", self.app.trim_matches('/'), self.url)
    }

    fn canonical(&self) -> String {
        format!("{} {}", self.app.trim_matches('/').to_lowercase(), self.url.canonical())
    }

    fn check(&self, problems: &mut Problems) {
        self.url.check_http("url", "HOST:8080", problems);
        let app = self.app.trim_matches('/');
        problems.check_plain_name("app", app, "-./");
        if app.contains('/')
            && let Some(part) = app.split('/').find(|part| matches!(*part, "" | "." | ".."))
        {
            problems.check_name("app", part);
        }
        if self.username.is_some() != self.password.is_some() {
            problems.add(
                &["username", "password"],
                "it has half a login",
                "give both username and password, or neither",
            );
        }
        if self.token.is_some() && self.password.is_some() {
            problems.add(&["token", "password"], "it has both a token and a password", "keep one");
        }
    }
}

#[async_trait]
impl FleetBackend for MarathonFleet {
    async fn connect(&self, pool: &Pool, context: &Context) -> Result<Arc<dyn Fleet>, Failure> {
        Ok(Arc::new(super::Marathon::new(self, pool, context)))
    }
}
