//! What holds for every back end when its server misbehaves: no secret shown, no redirect followed, no endless reply.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use axum::body::{Body, Bytes};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::join_all;
use futures::{StreamExt, stream};
use headcount_core::{Failure, FailureKind};
use headcount_testbed::{Process, Scratch};
use headcount_tests::contract::WRONG_SECRET as SECRET;
use headcount_tests::fakes::{Fake, Request, reply, with_header};
use headcount_tests::memory;
use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::site::Site;
use crate::support::*;

/// Reads each back end that speaks HTTP from `url`, with [`SECRET`] as its credential and `more` after its settings.
pub async fn read_all(url: &str, more: &str) -> Result<Vec<Failure>> {
    let queues = [
        format!(r#"kind = "rabbitmq", url = "{url}", name = "a", password = "env:{SECRET}""#),
        format!(r#"kind = "nsq", nsqd = "{url}", topic = "a", channel = "b""#),
        format!(r#"kind = "azure", url = "{url}", name = "a", sas = "{}""#, literal(&format!("sv=1&sig={SECRET}"))),
        format!(
            r#"kind = "azure", name = "a", connection_string = "{}""#,
            literal(&format!("QueueEndpoint={url};AccountName=a;AccountKey={SECRET}"))
        ),
    ];
    let fleets = [
        format!(r#"kind = "heroku", api_url = "{url}", app = "a", process = "b", api_key = "env:{SECRET}""#),
        format!(r#"kind = "marathon", url = "{url}", app = "a", username = "guest", password = "env:{SECRET}""#),
        format!(r#"kind = "kubernetes", url = "{url}", deployment = "a", token = "env:{SECRET}""#),
        format!(r#"kind = "swarm", host = "{url}", service = "a""#),
    ];
    let queues = queues.map(|settings| settings + more);
    let fleets = fleets.iter().map(|settings| fleet(&format!("{settings}{more}"))).collect::<Result<Vec<_>>>()?;
    let (queues, fleets) =
        futures::join!(join_all(queues.iter().map(|it| read(it))), join_all(fleets.iter().map(observe)));
    let results = queues.into_iter().map(|it| it.map(drop)).chain(fleets.into_iter().map(|it| it.map(drop)));
    Ok(results.map(|result| result.expect_err("a reply that is no reading must fail")).collect())
}

#[tokio::test]
async fn no_secret_is_in_a_failure_or_in_any_librarys_log() -> Result<()> {
    let folder = Scratch::new()?;
    let log = folder.write("log", "")?;
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
    let _logging =
        tracing::subscriber::set_default(subscriber.with_writer(Mutex::new(std::fs::File::create(&log)?)).finish());
    let mut shown = String::new();
    for status in [200, 302, 400, 401, 404, 500] {
        let server = Fake::start(move |request: &Request| {
            let said = format!("{} {}", request.uri, request.header("authorization"));
            reply(status, json!({ "message": said, "messages_ready": said, "app": said, "metadata": said }))
        })?;
        shown += &format!("{:?}", read_all(server.url(), "").await?);
    }
    shown += &format!("{:?}", read_all(headcount_testbed::NOWHERE, "").await?);
    let script = r#"["sh", "-c", "echo bad key $KEY >&2; exit 1"]"#;
    shown += &format!(
        "{:?}",
        read(&format!(r#"kind = "command", command = {script}, secrets = {{ KEY = "env:{SECRET}" }}"#)).await
    );
    assert_says(&shown, "sig=[secret]");
    assert_says(&shown, "bad key [secret]");

    shown += &std::fs::read_to_string(log)?;
    assert_says(&shown, "connecting to");
    assert!(!shown.contains(SECRET) && !shown.contains(&BASE64_STANDARD.encode(format!("guest:{SECRET}"))), "{shown}");
    Ok(())
}

#[tokio::test]
async fn no_redirect_is_followed() -> Result<()> {
    let elsewhere = Fake::start(|_: &Request| reply(200, json!({})))?;
    let location = elsewhere.url().to_owned();
    let server = Fake::start(move |_: &Request| with_header(reply(307, json!({})), "location", &location))?;
    for failure in read_all(server.url(), "").await? {
        assert_fails(Err::<(), _>(failure), FailureKind::Refused, "redirects are not followed");
    }
    assert_eq!(elsewhere.received().len(), 0);
    Ok(())
}

fn streamed(chunks: impl futures::Stream<Item = Bytes> + Send + 'static) -> Response {
    Body::from_stream(chunks.map(Ok::<_, Infallible>)).into_response()
}

#[tokio::test]
async fn a_reply_that_never_ends_is_given_up() -> Result<()> {
    let megabyte = Bytes::from(vec![b' '; 1 << 20]);
    let flood = Fake::start(move |_: &Request| streamed(stream::repeat(megabyte.clone())))?;
    for failure in read_all(flood.url(), "").await? {
        assert_says(&failure.message, "more than 16 MiB");
    }
    let stall = Fake::start(|_: &Request| streamed(stream::pending()))?;
    for failure in read_all(stall.url(), "").await? {
        assert_says(&failure.message, "no answer within");
    }
    Ok(())
}

#[tokio::test]
async fn what_a_server_says_is_cut_short() -> Result<()> {
    for (status, length) in [(200, 100_000), (500, 100_000), (500, 5_000_000)] {
        let long = "x".repeat(length);
        let body = json!({ "message": long, "state": long });
        let server = Fake::start(move |_: &Request| reply(status, body.clone()))?;
        for failure in read_all(server.url(), "").await? {
            assert!(failure.message.len() < 500, "{} bytes: {:.200}", failure.message.len(), failure.message);
        }
    }
    Ok(())
}

#[test]
fn a_huge_reply_takes_little_memory() -> Result<()> {
    for megabytes in [15, 30] {
        let body = Bytes::from(format!("[{}0]", r#"{"":0},"#.repeat(megabytes * 1_000_000 / 7)));
        let server = Fake::start(move |_: &Request| (StatusCode::INTERNAL_SERVER_ERROR, body.clone()).into_response())?;
        let site = Site::needing(1, &format!("kind = 'marathon', url = '{}', app = 'a'", server.url()), "")?;
        let mut daemon = Process::spawn(&mut site.headcount("run")?)?;
        daemon.wait_for_output("Marathon at")?;
        let peak = memory::megabytes(daemon.id(), "VmHWM")?;
        assert!(peak < 120.0, "a reply of {megabytes} MB took {peak} MB");
    }
    Ok(())
}

#[tokio::test]
async fn a_redis_reply_that_never_ends_is_given_up() -> Result<()> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let settings =
        format!(r#"kind = "redis", url = "redis://{}", name = "a", layout = "list""#, listener.local_addr()?);
    let sent = Arc::new(Mutex::new(0));
    let flood = async {
        let (mut client, _) = listener.accept().await?;
        client.write_all(b"$500000000\r\n").await?;
        while client.write_all(&vec![b'x'; 1 << 20]).await.is_ok() {
            *sent.lock().expect("no panic") += 1;
        }
        anyhow::Ok(())
    };
    let (reading, flooded) = futures::join!(read(&settings), flood);
    assert_fails(reading, FailureKind::Uncertain, "Redis");
    assert!(*sent.lock().expect("no panic") < 100);
    flooded
}

#[tokio::test]
async fn only_a_write_that_was_sent_is_uncertain() -> Result<()> {
    let reads_fail = Arc::new(Mutex::new(true));
    let failing = Arc::clone(&reads_fail);
    let server =
        Fake::start(move |request: &Request| match request.method == "GET" && !*failing.lock().expect("no panic") {
            true => reply(200, json!({ "type": "worker", "quantity": 1 })),
            false => reply(503, json!({})),
        })?;
    let url = server.url();
    let fleet =
        fleet(&format!(r#"kind = "heroku", api_url = "{url}", app = "a", process = "worker", api_key = "env:k""#))?;
    assert_fails(fleet.release("worker.1", true).await, FailureKind::Refused, "503");
    *reads_fail.lock().expect("no panic") = false;
    assert_fails(fleet.release("worker.1", true).await, FailureKind::Uncertain, "503");
    assert_eq!(server.received().iter().filter(|request| request.method == "PATCH").count(), 1);
    Ok(())
}

#[tokio::test]
async fn a_kubernetes_list_that_would_not_fit_in_memory_is_not_parsed() -> Result<()> {
    let body = Bytes::from(format!(r#"{{"items":[{}{{}}]}}"#, "{},".repeat(1_000_000)));
    let server = Fake::start(move |_: &Request| body.clone().into_response())?;
    let fleet = fleet(&format!(r#"kind = "kubernetes", url = "{}", deployment = "a""#, server.url()))?;
    assert_fails(observe(&fleet).await, FailureKind::Uncertain, "lists more than");
    Ok(())
}
