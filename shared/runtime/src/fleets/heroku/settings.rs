//! A Heroku process type's settings.

use std::sync::Arc;

use async_trait::async_trait;
use headcount_config::{Address, FleetSettings, NameChecks, Pem, Secret};
use headcount_core::Failure;
use headcount_core::spec::{Pool, Problems};
use headcount_engine::Fleet;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Context, FleetBackend};

/// One process type of a Heroku app.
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

impl FleetSettings for HerokuFleet {
    fn identity(&self) -> String {
        format!("{}/{}", self.app, self.process)
    }

    fn canonical(&self) -> String {
        self.identity().to_lowercase()
    }

    fn check(&self, problems: &mut Problems) {
        problems.check_plain_name("app", &self.app, "-");
        problems.check_plain_name("process", &self.process, "-_");
        if let Some(url) = &self.api_url {
            url.check_http("api_url", "api.heroku.com", problems);
        }
    }
}

#[async_trait]
impl FleetBackend for HerokuFleet {
    async fn connect(&self, _pool: &Pool, context: &Context) -> Result<Arc<dyn Fleet>, Failure> {
        Ok(Arc::new(super::Heroku::new(self, context)))
    }
}
