//! Which certificates are trusted.

use anyhow::Result;
use headcount_core::FailureKind;
use headcount_testbed::{Redis, Scratch};
use headcount_tests::fakes::relay::with_tls;
use headcount_tests::fakes::{Fake, Request, reply};
use serde_json::json;

use crate::safety::read_all;
use crate::support::*;

/// Serves a port with a new self-signed certificate, as OpenSSL makes one. Returns the port and the setting that pins it.
async fn self_signed(port: u16, folder: &Scratch, name: &str, more: &str) -> Result<(u16, String)> {
    make_certificate(folder, &format!("-subj /CN=server -keyout {name}.key -out {name}.pem {more}"))?;
    let [certificate, key] = ["pem", "key"].map(|kind| folder.path().join(name).with_extension(kind));
    Ok((with_tls(port, &certificate, &key).await?, format!(", ca_file = {certificate:?}")))
}

#[tokio::test]
async fn every_back_end_trusts_a_pinned_certificate_and_no_other() -> Result<()> {
    let (folder, server) = (Scratch::new()?, Fake::start(|_: &Request| reply(418, json!({})))?);
    let (port, pinned) = self_signed(server.port(), &folder, "ours", "-addext subjectAltName=IP:127.0.0.1").await?;
    let (_, another) = self_signed(server.port(), &folder, "another", "-addext subjectAltName=IP:127.0.0.1").await?;
    for (setting, words) in [(&*pinned, "answered 418"), (&another, "certificate"), ("", "set ca_file")] {
        for failure in read_all(&format!("https://127.0.0.1:{port}"), setting).await? {
            assert_says(&failure.message, words);
        }
    }
    Ok(())
}

#[tokio::test]
async fn redis_is_read_with_a_pinned_certificate_or_when_told_not_to_verify() -> Result<()> {
    let (folder, server) = (Scratch::new()?, Redis::start()?);
    let read = async |port: u16, more: &str| {
        read(&format!("kind = 'redis', url = 'rediss://127.0.0.1:{port}', layout = 'list', name = 'jobs'{more}")).await
    };
    let (port, pinned) = self_signed(server.port(), &folder, "nameless", "").await?;
    read(port, &pinned).await?;
    assert_fails(read(port, "").await, FailureKind::Refused, "insecure_skip_verify");
    read(port, ", insecure_skip_verify = true").await?;

    for (name, particulars, words) in [
        ("elsewhere", "-addext subjectAltName=DNS:elsewhere.invalid", "not valid for name"),
        ("expired", "-not_before 20200101000000Z -not_after 20210101000000Z", "expired"),
    ] {
        let (port, pinned) = self_signed(server.port(), &folder, name, particulars).await?;
        assert_fails(read(port, &pinned).await, FailureKind::Refused, words);
    }
    Ok(())
}
