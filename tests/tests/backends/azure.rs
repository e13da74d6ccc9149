//! Azure Storage Queues, against Azurite. Managed identity tokens come from a mock on loopback.

use std::sync::{Arc, LazyLock};

use anyhow::Result;
use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use headcount_core::{FailureKind, Timestamp};
use headcount_engine::{Queue, QueueExtras};
use headcount_testbed::{Azurite, NOWHERE, Process, Scratch, Tool, free_port};
use headcount_tests::contract::{Fault, QueueDriver, WRONG_SECRET, check_queue};
use headcount_tests::fakes::{Fake, Request, reply};
use hmac::{Hmac, KeyInit, Mac};
use regex::Regex;
use reqwest::{Method, Url};
use serde_json::json;

use crate::support::*;

static AZURITE: LazyLock<Azurite> = LazyLock::new(|| Azurite::start().expect("Azurite"));

/// An account's shared access signature.
fn sas(permissions: &str) -> Result<String> {
    let (expiry, version) = ("2099-01-01T00:00:00Z", "2019-12-12");
    let signed = format!("{}\n{permissions}\nq\nco\n\n{expiry}\n\n\n{version}\n", Azurite::ACCOUNT);
    let mac = Hmac::<sha2::Sha256>::new_from_slice(&BASE64_STANDARD.decode(Azurite::KEY)?)?.chain_update(signed);
    let signature = BASE64_STANDARD.encode(mac.finalize().into_bytes());
    let pairs = [("sv", version), ("ss", "q"), ("srt", "co"), ("sp", permissions), ("se", expiry), ("sig", &signature)];
    Ok(Url::parse_with_params(NOWHERE, pairs)?.query().unwrap_or_default().to_owned())
}

struct Driver {
    name: &'static str,
    /// The settings that sign in, and the secret in them.
    sign_in: String,
    secret: String,
    /// The id and the receipt of each message that has been taken.
    taken: Vec<(String, String)>,
}

impl Driver {
    async fn start(name: &'static str, sign_in: String, secret: &str) -> Result<Self> {
        let driver = Self { name, sign_in, secret: secret.to_owned(), taken: Vec::new() };
        driver.call(Method::PUT, "", &[], "").await?;
        Ok(driver)
    }

    async fn with_key(name: &'static str) -> Result<Self> {
        Self::start(name, format!(r#"connection_string = "{}""#, literal(&AZURITE.connection_string())), Azurite::KEY)
            .await
    }

    async fn call(&self, method: Method, path: &str, query: &[(&str, &str)], body: &str) -> Result<String> {
        let url = format!("{}/{}{path}?{}", AZURITE.url(), self.name, sas("rwdlacup")?);
        let call =
            reqwest::Client::builder().no_proxy().build()?.request(method, url).query(query).body(body.to_owned());
        Ok(call.send().await?.error_for_status()?.text().await?)
    }

    fn settings(&self) -> String {
        format!(r#"kind = "azure", {}, name = "{}""#, self.sign_in, self.name)
    }
}

#[async_trait(?Send)]
impl QueueDriver for Driver {
    async fn connect(&self) -> Result<Arc<dyn Queue>> {
        queue(&self.settings())
    }

    async fn connect_with(&self, fault: Fault) -> Result<Option<Arc<dyn Queue>>> {
        queue(&match fault {
            Fault::Missing => self.settings().replace(self.name, "absent"),
            Fault::Unreachable => self.settings().replace(&AZURITE.url(), NOWHERE),
            Fault::Denied => self.settings().replace(literal(&self.secret).trim_start_matches("env:"), WRONG_SECRET),
        })
        .map(Some)
    }

    async fn send(&mut self, jobs: u64) -> Result<()> {
        for _ in 0..jobs {
            self.call(
                Method::POST,
                "/messages",
                &[],
                "<QueueMessage><MessageText>a &amp; b</MessageText></QueueMessage>",
            )
            .await?;
        }
        Ok(())
    }

    async fn take(&mut self, jobs: u64) -> Result<()> {
        let query = [("numofmessages", &*jobs.to_string()), ("visibilitytimeout", "3600")];
        let messages = self.call(Method::GET, "/messages", &query, "").await?;
        let message = Regex::new("<MessageId>(.*?)<.*?<PopReceipt>(.*?)<")?;
        self.taken.extend(message.captures_iter(&messages).map(|found| (found[1].to_owned(), found[2].to_owned())));
        Ok(())
    }

    async fn finish(&mut self) -> Result<()> {
        while let Some((id, receipt)) = self.taken.pop() {
            self.call(Method::DELETE, &format!("/messages/{id}"), &[("popreceipt", &receipt)], "").await?;
        }
        Ok(())
    }

    fn sees_age(&self) -> bool {
        true
    }
}

#[tokio::test]
async fn a_connection_string_keeps_the_contract() -> Result<()> {
    check_queue(Driver::with_key("by-key").await?).await
}

#[tokio::test]
async fn a_read_only_signature_keeps_the_contract() -> Result<()> {
    let sas = sas("r")?;
    let sign_in = format!(r#"url = "{}", sas = "{}""#, AZURITE.url(), literal(&format!("?{sas}")));
    check_queue(Driver::start("by-signature", sign_in, sas.rsplit("sig=").next().unwrap_or_default()).await?).await
}

#[tokio::test]
async fn beyond_one_peek_running_jobs_are_counted_once_among_the_waiting() -> Result<()> {
    let mut driver = Driver::with_key("long").await?;
    driver.send(40).await?;
    driver.take(5).await?;
    let reading = read(&driver.settings()).await?;
    assert_eq!((reading.waiting, reading.running), (40, None));
    Ok(())
}

/// Azurite takes tokens only over TLS. It checks their issuer, audience and times, but not their signature.
#[tokio::test]
async fn a_managed_identity_signs_in_with_one_token() -> Result<()> {
    let (folder, port) = (Scratch::new()?, free_port()?);
    issue_certificate(&folder)?;
    let mut command = Tool::Azurite.install()?.command("azurite-queue");
    command.current_dir(folder.path()).env("AZURITE_ACCOUNTS", format!("{}:{}", Azurite::ACCOUNT, Azurite::KEY));
    let arguments = "--inMemoryPersistence --disableTelemetry --oauth basic --cert server.pem --key server.key";
    command.args(arguments.split(' ')).args(["--queueHost", "127.0.0.1", "--queuePort", &port.to_string()]);
    let mut azurite = Process::spawn(&mut command)?;
    azurite.wait_for_port(port)?;

    let identity = Fake::start(|request: &Request| {
        if request.header("metadata") != "true" || request.query("client_id") != "me" {
            return reply(400, json!({ "error_description": "Identity not found" }));
        }
        let (now, issuer) = (Timestamp::now().as_second(), "https://sts.windows.net/tenant/");
        let claims =
            json!({ "aud": request.query("resource"), "iss": issuer, "iat": now, "nbf": now - 9, "exp": now + 3600 });
        let [head, claims] =
            [json!({ "alg": "RS256" }), claims].map(|it| BASE64_URL_SAFE_NO_PAD.encode(it.to_string()));
        reply(200, json!({ "access_token": format!("{head}.{claims}.c2ln"), "expires_on": (now + 3600).to_string() }))
    })?;
    let (account, ca) = (format!("https://127.0.0.1:{port}/{}", Azurite::ACCOUNT), folder.path().join("ca.pem"));
    let trust = [reqwest::Certificate::from_pem(&std::fs::read(&ca)?)?];
    let client = reqwest::Client::builder().no_proxy().tls_certs_only(trust).build()?;
    client.put(format!("{account}/jobs?{}", sas("rwc")?)).send().await?.error_for_status()?;

    let identity_url = identity.url();
    let settings = format!(
        r#"kind = "azure", url = "{account}", name = "jobs", ca_file = {ca:?}, identity_url = "{identity_url}""#
    );
    let queue = queue(&format!(r#"{settings}, client_id = "me""#))?;
    for _ in 0..3 {
        assert!(queue.read(QueueExtras::default()).await?.is_quiet());
    }
    assert_eq!(identity.received().len(), 1);
    assert_fails(read(&settings).await, FailureKind::Refused, "Identity not found");
    Ok(())
}

#[tokio::test]
async fn a_queue_that_holds_celerys_tasks_is_pointed_out() -> Result<()> {
    let driver = Driver::with_key("tasks").await?;
    assert_eq!(queue_advice(&driver.settings()).await?, "");
    let task = json!({ "body": "W10=", "properties": { "body_encoding": "base64", "delivery_tag": "1" } });
    let message = format!("<QueueMessage><MessageText>{task}</MessageText></QueueMessage>");
    driver.call(Method::POST, "/messages", &[], &message).await?;
    assert_says(&queue_advice(&driver.settings()).await?, "deletes a task from Azure before it runs");
    Ok(())
}
