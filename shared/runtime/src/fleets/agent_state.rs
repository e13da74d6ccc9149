//! The variables that tell a worker's agent where the state is.

use std::path::{Path, absolute};

use headcount_config::{Endpoint, Secret, StateDatabase, StateLocation, Variables};
use headcount_core::Failure;

use super::STATE;
use crate::{Context, ExposeSecret};

/// Holds the value of a secret that the worker could not read for itself.
const STATE_URL: &str = "HEADCOUNT_STATE_URL";

/// `is_child` says that the worker has the daemon's files and environment.
pub(super) async fn variables(context: &Context, is_child: bool) -> Result<Variables, Failure> {
    let mut variables = Variables::new();
    let state = match &context.state {
        StateLocation::File(_) if !is_child => return Ok(variables),
        StateLocation::File(path) => whole_path(path)?.to_string_lossy().into_owned(),
        StateLocation::DynamoDb { table } => format!("dynamodb://{table}"),
        StateLocation::Database(database) => {
            let url = match &database.url {
                Endpoint::Plain(_) => database.url.clone(),
                Endpoint::Secret(Secret::Env(_)) if is_child => database.url.clone(),
                Endpoint::Secret(Secret::File(path)) if is_child => Endpoint::Secret(Secret::File(whole_path(path)?)),
                Endpoint::Secret(secret) => {
                    variables.insert(STATE_URL.to_owned(), context.reveal(secret).await?.expose_secret().to_owned());
                    Endpoint::Secret(Secret::Env(STATE_URL.to_owned()))
                }
            };
            StateDatabase { url, ..(**database).clone() }.to_setting()
        }
    };
    variables.insert(STATE.to_owned(), state);
    Ok(variables)
}

pub(super) fn whole_path(path: &Path) -> Result<std::path::PathBuf, Failure> {
    absolute(path).map_err(|error| Failure::refused(format!("{}: {error}", path.display())))
}
