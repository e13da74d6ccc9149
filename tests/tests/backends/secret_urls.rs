//! A back end's `url` as a secret, with its login in it.

use anyhow::Result;
use headcount_core::FailureKind;
use headcount_engine::QueueExtras;
use headcount_testbed::{Redis, Run, Scratch};
use headcount_tests::fakes::{Fake, Request, reply};
use serde_json::json;

use crate::rabbitmq::BROKER;
use crate::support::*;

fn secret(folder: &Scratch, url: &str) -> Result<String> {
    Ok(format!("url = 'file:{}'", folder.write("url", url)?.display()))
}

#[tokio::test]
async fn redis_is_found_anew_on_each_reading() -> Result<()> {
    let folder = Scratch::new()?;
    let server = Redis::start_with(&["--requirepass", "hunter2"])?;
    server.cli().env("REDISCLI_AUTH", "hunter2").args(["-n", "2", "RPUSH", "jobs", "a", "b"]).read()?;
    let url = format!("redis://default:hunter2@127.0.0.1:{}", server.port());
    let queue = queue(&format!("kind = 'redis', layout = 'list', name = 'jobs', {}", secret(&folder, &url)?))?;
    assert_eq!(queue.read(QueueExtras::default()).await?.waiting, 0);
    secret(&folder, &format!("{url}/2"))?;
    assert_eq!(queue.read(QueueExtras::default()).await?.waiting, 2);

    for (wrong, words) in [
        (url.replace("hunter2", "hunter22"), "password"),
        (format!("{url}?db=2"), "remove its query"),
        (url.replace("redis:", "amqp:"), "begin it with redis://"),
        ("hunter2".to_owned(), "holds no URL"),
    ] {
        secret(&folder, &wrong)?;
        let failure = queue.read(QueueExtras::default()).await.unwrap_err();
        assert!(failure.message.contains(words) && !failure.message.contains("hunter2"), "{failure}");
    }
    Ok(())
}

#[tokio::test]
async fn rabbitmq_takes_its_login_from_the_url() -> Result<()> {
    let folder = Scratch::new()?;
    let broker = BROKER.read().await;
    Client::start("pika", &broker.amqp_url(), "secret-url")?.order("send", 3)?;
    let url = broker.management_url().replace("://", "://guest:guest@");
    let settings = format!("kind = 'rabbitmq', name = 'secret-url', {}", secret(&folder, &url)?);
    read_until(&queue(&settings)?, |reading| reading.waiting == 3).await?;
    secret(&folder, &url.replace(":guest@", "@"))?;
    assert_fails(read(&settings).await, FailureKind::Refused, "has no password");
    Ok(())
}

#[tokio::test]
async fn a_server_that_says_the_password_back_is_not_quoted() -> Result<()> {
    let folder = Scratch::new()?;
    let server = Fake::start(|_: &Request| reply(418, json!({ "message": "hunter2 is wrong" })))?;
    let url = secret(&folder, &format!("http://me:hunter2@127.0.0.1:{}", server.port()))?;
    let marathon = format!("kind = 'marathon', app = 'a', {url}");
    for failure in [
        read(&format!("kind = 'rabbitmq', name = 'q', {url}")).await.unwrap_err(),
        observe(&fleet(&marathon)?).await.unwrap_err(),
    ] {
        assert_says(&failure.message, "418 I'm a teapot ([secret] is wrong)");
    }
    assert_says(&pool_with_fleet(&marathon)?.fleet.identity, "/a at file:/");

    let url = secret(&folder, &format!("http://127.0.0.1:{}/account?sv=1&sig=hunter2", server.port()))?;
    assert_says(&read(&format!("kind = 'azure', name = 'q', {url}")).await.unwrap_err().message, "[secret] is wrong");
    let kubernetes = fleet(&format!("kind = 'kubernetes', deployment = 'd', {url}"))?;
    assert_fails(observe(&kubernetes).await, FailureKind::Refused, "has a query");
    Ok(())
}
