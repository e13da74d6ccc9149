//! NSQ, against fakes of nsqd and nsqlookupd.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use headcount_core::FailureKind;
use headcount_engine::{Queue, QueueExtras};
use headcount_testbed::{NOWHERE, Scratch};
use headcount_tests::contract::{Fault, QueueDriver, check_queue};
use headcount_tests::fakes::nsq::{Channel, Lookupd, Nsqd, TlsRequired};
use headcount_tests::fakes::relay::with_tls;
use headcount_tests::fakes::{Fake, reply};

use crate::support::*;

fn settings(how: &str, addresses: &[&str], topic: &str) -> String {
    format!(r#"kind = "nsq", {how} = {addresses:?}, topic = "{topic}", channel = "resize""#)
}

/// Two nodes, each listed by two lookupds, and a second channel that gets a copy of every message.
struct Driver {
    nodes: [Fake<Nsqd>; 2],
    lookupds: [Fake<Lookupd>; 2],
}

impl Driver {
    fn start() -> Result<Self> {
        let nodes = [Fake::start(Nsqd::default())?, Fake::start(Nsqd::default())?];
        for channel in ["archive", "resize"] {
            nodes.iter().for_each(|node| node.with(|node| node.topic("jobs").channel(channel).depth = 0));
        }
        let ports: Vec<u16> = nodes.iter().map(Fake::port).collect();
        let lookupd = || Fake::start(Lookupd { topic: "jobs".to_owned(), ports: ports.clone() });
        Ok(Self { lookupds: [lookupd()?, lookupd()?], nodes })
    }

    fn settings(&self, topic: &str) -> String {
        settings("lookupd", &self.lookupds.each_ref().map(Fake::url), topic)
    }

    fn each_channel(&self, mut change: impl FnMut(&mut Channel)) {
        self.nodes.iter().for_each(|node| node.with(|node| change(node.topic("jobs").channel("resize"))));
    }
}

#[async_trait(?Send)]
impl QueueDriver for Driver {
    async fn connect(&self) -> Result<Arc<dyn Queue>> {
        queue(&self.settings("jobs"))
    }

    async fn connect_with(&self, fault: Fault) -> Result<Option<Arc<dyn Queue>>> {
        match fault {
            Fault::Missing => queue(&self.settings("absent")).map(Some),
            Fault::Unreachable => queue(&settings("nsqd", &[NOWHERE], "jobs")).map(Some),
            Fault::Denied => Ok(None),
        }
    }

    async fn send(&mut self, jobs: u64) -> Result<()> {
        self.nodes.iter().cycle().take(jobs as usize).for_each(|node| node.with(|node| node.topic("jobs").publish(1)));
        Ok(())
    }

    async fn take(&mut self, mut jobs: u64) -> Result<()> {
        self.each_channel(|channel| {
            let taken = jobs.min(channel.depth);
            (channel.depth, channel.in_flight, jobs) = (channel.depth - taken, channel.in_flight + taken, jobs - taken);
        });
        Ok(())
    }

    async fn finish(&mut self) -> Result<()> {
        self.each_channel(|channel| channel.in_flight = 0);
        Ok(())
    }
}

#[tokio::test]
async fn nodes_found_through_lookupd_keep_the_contract() -> Result<()> {
    check_queue(Driver::start()?).await
}

#[tokio::test]
async fn a_topic_with_no_channel_yet_shows_its_backlog() -> Result<()> {
    let node = Fake::start(Nsqd::default())?;
    let settings = settings("nsqd", &[node.url()], "jobs");
    assert_fails(read(&settings).await, FailureKind::Missing, "the topic");
    node.with(|node| node.topic("jobs").publish(9));
    assert_eq!(read(&settings).await?.waiting, 9);
    node.with(|node| node.topic("jobs").channel("other").deferred = 1);
    assert_fails(read(&settings).await, FailureKind::Missing, "the channel");
    Ok(())
}

#[tokio::test]
async fn a_node_that_does_not_answer_makes_the_counts_a_lower_bound() -> Result<()> {
    let driver = Driver::start()?;
    let stranger = Fake::start(|_: &_| reply(200, serde_json::json!({ "health": "OK" })))?;
    for unread in [NOWHERE, stranger.url()] {
        let reading = read(&settings("nsqd", &[driver.nodes[0].url(), unread], "jobs")).await?;
        assert!(!reading.is_quiet());
        assert_says(&reading.partial.unwrap_or_default(), unread);
    }
    assert!(!read(&settings("lookupd", &[driver.lookupds[0].url(), NOWHERE], "jobs")).await?.is_quiet());
    Ok(())
}

#[tokio::test]
async fn messages_behind_a_pause_ask_for_no_workers() -> Result<()> {
    let mut driver = Driver::start()?;
    driver.send(10).await?;
    driver.nodes[0].with(|node| node.topic("jobs").channel("resize").paused = true);
    driver.nodes[1].with(|node| node.topic("jobs").channel("resize").deferred = 2);
    let reading = read(&driver.settings("jobs")).await?;
    assert_eq!((reading.waiting, reading.delayed, reading.paused), (5, 7, false));
    assert_eq!(reading.due_soon(), 0);
    driver.each_channel(|channel| channel.paused = true);
    let reading = read(&driver.settings("jobs")).await?;
    assert_eq!((reading.waiting, reading.delayed, reading.paused), (10, 2, true));
    Ok(())
}

#[tokio::test]
async fn a_node_that_dies_and_is_forgotten_leaves_a_lower_bound_for_some_minutes() -> Result<()> {
    let driver = Driver::start()?;
    let queue = driver.connect().await?;
    assert!(queue.read(QueueExtras::default()).await?.is_quiet());

    let Driver { nodes: [_survivor, dead], lookupds } = driver;
    let address = dead.url().to_owned();
    drop(dead);
    lookupds.iter().for_each(|lookupd| lookupd.with(|lookupd| lookupd.ports.truncate(1)));
    assert_says(&queue.read(QueueExtras::default()).await?.partial.unwrap_or_default(), &address);

    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(301)).await;
    tokio::time::resume();
    assert!(queue.read(QueueExtras::default()).await?.is_quiet());
    Ok(())
}

#[tokio::test]
async fn a_node_that_requires_tls_is_followed_to_its_https_port() -> Result<()> {
    let (folder, node) = (Scratch::new()?, Fake::start(Nsqd::default())?);
    node.with(|node| node.topic("jobs").publish(9));
    issue_certificate(&folder)?;
    let [ca, certificate, key] = ["ca.pem", "server.pem", "server.key"].map(|name| folder.path().join(name));
    let plain = Fake::start(TlsRequired { https_port: with_tls(node.port(), &certificate, &key).await? })?;
    let lookupd = Fake::start(Lookupd { topic: "jobs".to_owned(), ports: vec![plain.port()] })?;
    let settings = settings("lookupd", &[lookupd.url()], "jobs");
    assert_eq!(read(&format!("{settings}, ca_file = {ca:?}")).await?.waiting, 9);
    assert_fails(read(&settings).await, FailureKind::Refused, "set ca_file");
    Ok(())
}

#[tokio::test]
async fn finished_jobs_are_those_received_that_are_no_longer_there() -> Result<()> {
    let mut driver = Driver::start()?;
    let queue = driver.connect().await?;
    let finished = async || anyhow::Ok(queue.read(QueueExtras::default()).await?.finished);
    driver.send(10).await?;
    driver.take(7).await?;
    assert_eq!(finished().await?, Some(0));
    driver.finish().await?;
    assert_eq!(finished().await?, Some(7));
    assert_eq!(read(&settings("nsqd", &[driver.nodes[0].url(), NOWHERE], "jobs")).await?.finished, None);

    // One node restarts with three messages on disk, and then those end.
    driver.nodes[1].with(|node| node.topic("jobs").channel("resize").received = 0);
    assert_eq!(finished().await?, None);
    driver.each_channel(|channel| channel.depth = 0);
    assert_eq!(finished().await?, None, "a lower total may be a dip");
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(61)).await;
    tokio::time::resume();
    assert_eq!(finished().await?, Some(5));
    Ok(())
}
