//! RabbitMQ, against a real broker.

use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use headcount_core::{FailureKind, QueueReading};
use headcount_engine::{Queue, QueueExtras};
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

/// The count of finished jobs is unknown at first, and outlives the consumers that made it.
async fn check_finished(broker: &RabbitMq, name: &str) -> Result<()> {
    let mut client = Client::start("pika", &broker.amqp_url(), name)?;
    let queue = queue(&settings(&broker.management_url(), name, "guest"))?;
    let extras = QueueExtras { rates: true, ..QueueExtras::default() };
    let comes_to = async |total| {
        eventually(async || {
            let reading = queue.read(extras).await?;
            ensure!(reading.finished == total, "{name} reads {reading:?}");
            Ok(())
        })
        .await
    };
    client.order("send", 10)?;
    comes_to(None).await?;
    client.order("take", 4)?;
    client.order("finish", 0)?;
    // These two go back to the queue, and end with the other four.
    client.order("take", 2)?;
    comes_to(Some(4)).await?;
    drop(client);
    let mut client = Client::start("pika", &broker.amqp_url(), name)?;
    client.order("take", 6)?;
    client.order("finish", 0)?;
    comes_to(Some(10)).await
}

#[tokio::test]
async fn acknowledged_messages_are_counted() -> Result<()> {
    let broker = BROKER.read().await;
    futures::try_join!(check_finished(&broker, "counted"), check_finished(&broker, "counted-quorum")).map(drop)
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

#[tokio::test]
async fn a_quorum_queue_reads_the_same_on_every_node_wherever_its_leader_is() -> Result<()> {
    let first = RabbitMq::start()?;
    let mut second = first.start_second_node()?;
    let mut client = Client::start("pika", &first.amqp_url(), "quorum")?;
    let nodes = [&first, &second].map(|node| queue(&settings(&node.management_url(), "quorum", "guest")));
    let nodes = nodes.into_iter().collect::<Result<Vec<_>>>()?;
    let all_show = async |waiting| {
        eventually(async || {
            for node in &nodes {
                let reading = node.read(QueueExtras::default()).await?;
                assert!(!reading.is_quiet(), "a queue with jobs read as quiet");
                ensure!((reading.waiting, reading.running) == (waiting, Some(5)), "{reading:?}");
            }
            Ok(())
        })
        .await
    };
    client.order("send", 50)?;
    client.order("take", 5)?;
    read_until(&nodes[1], |reading| reading.waiting > 0).await?;
    all_show(45).await?;

    second.take_lead_of("quorum")?;
    client.order("send", 10)?;
    all_show(55).await?;

    second.stop()?;
    until(async || Ok(nodes[0].read(QueueExtras::default()).await.is_err())).await
}

#[tokio::test]
async fn an_old_broker_is_read_and_celery_is_noticed_on_it() -> Result<()> {
    let broker = RabbitMq::start_old()?;
    let url = broker.management_url();
    for name in ["a/b (c?#d%2F+é", "quorum"] {
        let mut client = Client::start("pika", &broker.amqp_url(), name)?;
        client.order("send", 50)?;
        client.order("take", 5)?;
        read_until(&queue(&settings(&url, name, "guest"))?, |it| (it.waiting, it.running) == (45, Some(5))).await?;
    }
    check_finished(&broker, "counted").await?;
    assert_fails(read(&settings(&url, "absent", "guest")).await, FailureKind::Missing, "absent");

    let settings = settings(&url, "quorum", "guest");
    assert_eq!(queue_advice(&settings).await?, "");
    let mut celery = Client::start("celery", &broker.amqp_url(), "tasks")?;
    celery.order("work", 2)?;
    until(async || Ok(queue_advice(&settings).await?.contains("Celery acknowledges a task before it runs"))).await
}

#[tokio::test]
async fn a_consumer_that_is_busy_on_another_queue_keeps_this_one_from_being_quiet() -> Result<()> {
    let broker = BROKER.read().await;
    let mut client = Client::start("pika", &broker.amqp_url(), "shared")?;
    let queue = queue(&settings(&broker.management_url(), "shared", "guest"))?;
    client.order("stray", 0)?;
    let reading = read_until(&queue, |reading| reading.may_be_busy.is_some()).await?;
    assert_eq!((reading.waiting, reading.running), (0, Some(0)));
    client.order("finish", 0)?;
    read_until(&queue, QueueReading::is_quiet).await.map(drop)
}
