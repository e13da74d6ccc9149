//! Tokens for the managed identity of the machine or the app that Headcount runs in.
//!
//! `azure_identity` has no setting for the service's address, and retries for over a minute whatever it is told.

use std::env::var;
use std::sync::Arc;

use headcount_config::Address;
use headcount_core::{Failure, Timestamp};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Mutex;

use super::AzureQueue;
use crate::Context;
use crate::web::{Call, Route, Web};

const METADATA_HOST: &str = "http://169.254.169.254";
const METADATA_PATH: &str = "/metadata/identity/oauth2/token";
const STORAGE: &str = "https://storage.azure.com/";
const RENEW_BEFORE_S: i64 = 300;

pub struct ManagedIdentity {
    web: Web,
    url: Option<Address>,
    client_id: Option<String>,
    token: Arc<Mutex<Option<Token>>>,
}

#[derive(Deserialize)]
struct Token {
    access_token: String,
    /// Seconds since 1970, as a number or as text.
    #[serde(default)]
    expires_on: Value,
}

impl Token {
    fn is_fresh(&self) -> bool {
        let expiry = self.expires_on.as_i64().or_else(|| self.expires_on.as_str()?.parse().ok());
        expiry.is_some_and(|expiry| expiry > Timestamp::now().as_second() + RENEW_BEFORE_S)
    }
}

impl ManagedIdentity {
    pub fn new(settings: &AzureQueue, context: &Context) -> Self {
        let url = settings.identity_url.clone();
        let client_id = settings.client_id.clone();
        let web = Web::new("the managed identity service", Route { direct: true, ..Route::default() }, context);
        Self { web, token: context.shared(format!("{url:?} {client_id:?}")), url, client_id }
    }

    pub async fn token(&self) -> Result<String, Failure> {
        let mut kept = self.token.lock().await;
        let token = match kept.take().filter(Token::is_fresh) {
            Some(token) => token,
            None => {
                let call = self.request()?.query("resource", STORAGE);
                let call = match &self.client_id {
                    Some(id) => call.query("client_id", id),
                    None => call,
                };
                call.send().await?.ok()?.untyped_json()?
            }
        };
        Ok(kept.insert(token).access_token.clone())
    }

    /// App Service and Container Apps name an endpoint of their own. Machines have the metadata service.
    fn request(&self) -> Result<Call<'_>, Failure> {
        let get = |variable: &str, text: String| match Address::try_from(text) {
            Ok(address) => Ok(self.web.get(address.url().clone())),
            Err(problem) => Err(Failure::refused(format!("{variable}: {problem}"))),
        };
        let call = match (&self.url, var("IDENTITY_ENDPOINT"), var("IDENTITY_HEADER")) {
            (Some(url), ..) => self.web.get(url.url().clone()),
            (None, Ok(endpoint), Ok(proof)) => {
                let call = get("IDENTITY_ENDPOINT", endpoint)?.query("api-version", "2019-08-01");
                return Ok(call.header("x-identity-header", &proof).redacting(&proof));
            }
            _ => {
                let variable = "AZURE_POD_IDENTITY_AUTHORITY_HOST";
                let host = var(variable).unwrap_or_else(|_| METADATA_HOST.to_owned());
                get(variable, format!("{}{METADATA_PATH}", host.trim_end_matches('/')))?
            }
        };
        Ok(call.query("api-version", "2018-02-01").header("metadata", "true"))
    }
}
