//! RabbitMQ, against a real broker.

use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use headcount_core::FailureKind;
use headcount_engine::Queue;
use headcount_testbed::{NOWHERE, RabbitMq};
use headcount_tests::contract::{Fault, QueueDriver, WRONG_SECRET, check_queue, eventually};
use tokio::sync::RwLock;

use crate::support::*;

/// A broker is slow to start, so there is one. The test that stops it takes the write lock.
pub static BROKER: LazyLock<RwLock<RabbitMq>> = LazyLock::new(|| RabbitMq::start_with_tls().expect("RabbitMQ").into());

fn settings(url: &str, name: &str, password: &str) -> String {
    format!(r#"kind = "rabbitmq", url = "{url}", name = "{name}", password = "env:{password}""#)
}

struct Driver {
    url: String,
    name: &'static str,
    client: Client,
}

#[async_trait(?Send)]
impl QueueDriver for Driver {
    async fn connect(&self) -> Result<Arc<dyn Queue>> {
        queue(&settings(&self.url, self.name, "guest"))
    }

    async fn connect_with(&self, fault: Fault) -> Result<Option<Arc<dyn Queue>>> {
        queue(&match fault {
            Fault::Missing => settings(&self.url, "absent", "guest"),
            Fault::Unreachable => settings(NOWHERE, self.name, "guest"),
            Fault::Denied => settings(&self.url, self.name, WRONG_SECRET),
        })
        .map(Some)
    }

    async fn send(&mut self, jobs: u64) -> Result<()> {
        self.client.order("send", jobs)
    }

    async fn take(&mut self, jobs: u64) -> Result<()> {
        self.client.order("take", jobs)
    }

    async fn finish(&mut self) -> Result<()> {
        self.client.order("finish", 0)
    }

    fn sees_age(&self) -> bool {
        self.name != "quorum"
    }
}

async fn check(name: &'static str) -> Result<()> {
    let broker = BROKER.read().await;
    let client = Client::start("pika", &broker.amqp_url(), name)?;
    check_queue(Driver { url: broker.management_url(), name, client }).await
}

#[tokio::test]
async fn a_classic_queue_with_an_awkward_name_keeps_the_contract() -> Result<()> {
    check("a/b ?c#d%2F+é").await
}

#[tokio::test]
async fn a_quorum_queue_keeps_the_contract() -> Result<()> {
    check("quorum").await
}

#[tokio::test]
async fn a_classic_queue_shows_a_message_at_once() -> Result<()> {
    let broker = BROKER.read().await;
    let mut client = Client::start("pika", &broker.amqp_url(), "fresh")?;
    for sent in 1..=3 {
        client.order("send", 1)?;
        assert_eq!(read(&settings(&broker.management_url(), "fresh", "guest")).await?.waiting, sent);
    }
    Ok(())
}

#[tokio::test]
async fn a_stream_is_refused() -> Result<()> {
    let broker = BROKER.read().await;
    Client::start("pika", &broker.amqp_url(), "stream")?;
    assert_fails(read(&settings(&broker.management_url(), "stream", "guest")).await, FailureKind::Refused, "a stream");
    Ok(())
}

#[tokio::test]
async fn tls_is_verified_against_the_private_ca() -> Result<()> {
    let broker = BROKER.read().await;
    Client::start("pika", &broker.amqp_url(), "tls")?;
    let (url, ca) = broker.tls().context("no TLS")?;
    let untrusted = settings(&url, "tls", "guest");
    assert_fails(read(&untrusted).await, FailureKind::Refused, "set ca_file");
    assert!(read(&format!("{untrusted}, ca_file = {ca:?}")).await?.is_quiet());
    Ok(())
}

#[tokio::test]
async fn consumers_that_defeat_scaling_are_pointed_out() -> Result<()> {
    let broker = BROKER.read().await;
    let (mut client, settings) =
        (Client::start("pika", &broker.amqp_url(), "hoarded")?, settings(&broker.management_url(), "hoarded", "guest"));
    assert_eq!(queue_advice(&settings).await?, "");
    client.order("hoard", 0)?;
    eventually(async || {
        let advice = queue_advice(&settings).await?;
        ensure!(advice.contains("no prefetch limit") && advice.contains("automatic acknowledgement"), "{advice}");
        Ok(())
    })
    .await
}
