//! Remembers which deployment is ours. Marathon does not record who began one.

use std::fs;
use std::path::PathBuf;
use std::sync::Mutex;

use headcount_config::StateLocation;
use headcount_core::Timestamp;
use serde::{Deserialize, Serialize};

use crate::context::locked;

#[derive(Clone, Serialize, Deserialize)]
pub struct OwnDeployment {
    pub id: String,
    /// When we began it, or the first of those that it has replaced.
    pub since: Timestamp,
}

pub struct Ledger {
    latest: Mutex<Option<OwnDeployment>>,
    /// Beside a state file, for the next run.
    file: Option<PathBuf>,
}

impl Ledger {
    pub fn new(state: &StateLocation, pool: &str) -> Self {
        let file = match state {
            StateLocation::File(path) => Some(path.with_added_extension("marathon").join(format!("{pool}.json"))),
            StateLocation::DynamoDb { .. } => None,
        };
        Self { latest: Mutex::default(), file }
    }

    /// The deployment of this id, if we began it.
    pub fn find(&self, id: &str) -> Option<OwnDeployment> {
        let stored = || serde_json::from_slice::<OwnDeployment>(&fs::read(self.file.as_ref()?).ok()?).ok();
        let is_it = |deployment: &OwnDeployment| deployment.id == id;
        locked(&self.latest).clone().filter(is_it).or_else(|| stored().filter(is_it))
    }

    /// If the file cannot be written, a later run takes the deployment for another's, which is safe.
    pub fn record(&self, deployment: OwnDeployment) {
        if let (Some(file), Ok(json)) = (&self.file, serde_json::to_vec(&deployment)) {
            let _ = file.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(file, json));
        }
        *locked(&self.latest) = Some(deployment);
    }
}
