//! A storage account's address, and the three ways to sign a call to it.

use std::collections::HashMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use headcount_config::Address;
use headcount_core::time::since;
use headcount_core::{Failure, Timestamp};
use headcount_engine::Advice;
use hmac::{Hmac, KeyInit, Mac};
use jiff::fmt::rfc2822::DateTimePrinter;
use secrecy::ExposeSecret;
use sha2::Sha256;
use url::{Url, form_urlencoded};

use super::AzureQueue;
use super::identity::ManagedIdentity;
use crate::Context;
use crate::web::{Call, SCHEMES, Web, below, is_loopback};

const API_VERSION: &str = "2021-12-02";
const EXPIRY_NOTICE: Duration = Duration::from_secs(30 * 86_400);

pub struct Account {
    endpoint: Url,
    credential: Credential,
}

enum Credential {
    Key { account: String, key: Vec<u8> },
    Signature(Vec<(String, String)>),
    Token(String),
}

impl Account {
    pub async fn open(settings: &AzureQueue, context: &Context, identity: &ManagedIdentity) -> Result<Self, Failure> {
        let Some(url) = &settings.url else {
            let text = context.reveal_any(settings.connection_string.as_ref()).await?.unwrap_or_default();
            return Self::from_connection_string(text.expose_secret());
        };
        let server = context.locate(url, &SCHEMES).await?;
        let credential = match server.query.or(context.reveal_any(settings.sas.as_ref()).await?) {
            Some(sas) => signature(sas.expose_secret())?,
            None if server.url.scheme() == "https" || is_loopback(&server.url) => {
                Credential::Token(identity.token().await?)
            }
            None => return Err(Failure::refused(format!("a token is not sent to {url} in the clear; use https"))),
        };
        // The portal shows the address of the queue, and not of its account.
        let mut endpoint = server.url;
        if endpoint.path().trim_matches('/') == settings.name
            && endpoint.domain().is_some_and(|it| it.contains(".queue."))
        {
            endpoint.set_path("");
        }
        Ok(Self { endpoint, credential })
    }

    fn from_connection_string(text: &str) -> Result<Self, Failure> {
        let parts = text.trim().trim_matches(['"', '\'']).split(';').filter_map(|part| part.split_once('='));
        let parts: HashMap<String, &str> =
            parts.map(|(key, value)| (key.trim().to_lowercase(), value.trim())).collect();
        let part = |key: &str| parts.get(&key.to_lowercase()).copied();
        let lacks = |what: &str| {
            Failure::refused(format!("the connection string has no {what}; copy it whole from the storage account"))
        };
        let endpoint = match (part("QueueEndpoint"), part("AccountName")) {
            (Some(endpoint), _) => endpoint.to_owned(),
            (None, Some(account)) => format!(
                "{}://{account}.queue.{}",
                part("DefaultEndpointsProtocol").unwrap_or("https"),
                part("EndpointSuffix").unwrap_or("core.windows.net")
            ),
            (None, None) => return Err(lacks("AccountName or QueueEndpoint")),
        };
        let endpoint = Address::try_from(endpoint).map_err(|_| lacks("usable queue endpoint"))?.url().clone();
        let credential = match (part("SharedAccessSignature"), part("AccountName"), part("AccountKey")) {
            (Some(sas), ..) => signature(sas)?,
            (None, Some(account), Some(key)) => Credential::Key {
                account: account.to_owned(),
                key: BASE64_STANDARD.decode(key).map_err(|_| lacks("AccountKey in base64"))?,
            },
            _ => return Err(lacks("AccountName with AccountKey, nor a SharedAccessSignature")),
        };
        Ok(Self { endpoint, credential })
    }

    /// A signed GET. `query` is in order of name, as a key's signature needs it.
    pub fn get<'a>(&self, web: &'a Web, path: &[&str], query: &[(&str, &str)]) -> Result<Call<'a>, Failure> {
        let url = below(&self.endpoint, path.iter().copied());
        let date = DateTimePrinter::new().timestamp_to_rfc9110_string(&Timestamp::now()).map_err(Failure::refused)?;
        let call = web.get(url.clone()).header("x-ms-date", &date).header("x-ms-version", API_VERSION).queries(query);
        Ok(match &self.credential {
            Credential::Token(token) => call.authorized("Bearer ", token),
            Credential::Signature(pairs) => pairs.iter().fold(call, |call, (name, value)| match name.as_str() {
                "sig" => {
                    let encoded: String = form_urlencoded::byte_serialize(value.as_bytes()).collect();
                    call.query(name, value).redacting(value).redacting(&encoded)
                }
                _ => call.query(name, value),
            }),
            Credential::Key { account, key } => {
                let no_standard_headers = "\n".repeat(11);
                let query: String = query.iter().map(|(name, value)| format!("\n{name}:{value}")).collect();
                let signed = format!(
                    "GET\n{no_standard_headers}x-ms-date:{date}\nx-ms-version:{API_VERSION}\n/{account}{}{query}",
                    url.path()
                );
                let mac = Hmac::<Sha256>::new_from_slice(key).map_err(Failure::refused)?.chain_update(signed);
                call.authorized(&format!("SharedKey {account}:"), &BASE64_STANDARD.encode(mac.finalize().into_bytes()))
            }
        })
    }

    pub fn advice(&self) -> Vec<Advice> {
        let Credential::Signature(pairs) = &self.credential else { return Vec::new() };
        let expiry = pairs.iter().find(|(name, _)| name == "se").and_then(|(_, at)| at.parse::<Timestamp>().ok());
        Vec::from_iter(expiry.filter(|&at| since(Timestamp::now(), at) < EXPIRY_NOTICE).map(|at| {
            Advice::warning(
                format!("the shared access signature expires at {at}"),
                "renew it, or use a managed identity",
            )
        }))
    }
}

/// Reads a shared access signature, alone or at the end of a URL.
fn signature(text: &str) -> Result<Credential, Failure> {
    // A '+' here is base64's, and never a space.
    let query = text.trim().rsplit('?').next().unwrap_or_default().replace('+', "%2B");
    let pairs: Vec<(String, String)> = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
    if !pairs.iter().any(|(name, _)| name == "sig") {
        return Err(Failure::refused(
            "the shared access signature has no sig=; copy it whole from the storage account",
        ));
    }
    Ok(Credential::Signature(pairs))
}
