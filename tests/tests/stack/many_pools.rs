//! A stack whose pools come from a file.

use anyhow::Result;
use headcount_testbed::{Redis, Run};
use headcount_tests::aws::{Fault, unique};

use crate::world::{World, assert_says, pool_toml, set};

#[tokio::test]
async fn an_edit_takes_effect_a_broken_one_is_kept_out_and_a_removed_pool_is_handed_back() -> Result<()> {
    let mut world = World::new(1).await?.with_clock().await?;
    let other = unique("other");
    let other_queue = world.account.create_queue(&other, &[]).await?;
    world.account.create_group(&other, 2, 50).await?;
    let first = pool_toml("first", &world.name, "");
    let location = world.write_file(&first).await?;
    world.stack.update(&[("ConfigFile", &location)]).await?;
    world.tick().await?;

    // No step policy serves a file's pools, so the scaler takes their steps.
    let second = pool_toml("second", &other, "rule = { kind = 'steps' }");
    world.write_file(&format!("{first}{second}")).await?;
    world.account.send(&other_queue, 0..1).await?;
    world.stack.publish().await?;
    assert_eq!(world.stack.scale().await?.len(), 2);
    assert_eq!(world.account.desired(&other).await?, 3);
    assert_eq!(world.metric_of(None, "ConfigError").await?, Some(0.0));

    for (broken, message) in [
        (format!("{first}{second}max = 'many'"), "line 11: "),
        ("# nothing\n".to_owned(), "it has no pools"),
        (format!("{first}{}", pool_toml("typo", "no-such-queue", "")), "queue no-such-queue cannot be read"),
    ] {
        world.write_file(&broken).await?;
        world.wait_minutes(2);
        assert_eq!(world.stack.scale().await?.len(), 2, "both pools still tick");
        assert_eq!(world.metric_of(None, "ConfigError").await?, Some(1.0));
        assert_says(world.stack.scaler.log().pop().unwrap()["message"].as_str().unwrap(), message);
    }

    world.write_file(&first).await?;
    world.wait_minutes(2);
    world.tick().await?;
    assert_eq!((world.marks(&other).await?, world.metric_of(None, "ConfigError").await?), (set([]), Some(0.0)));
    assert!(world.marks(&world.name).await?.contains("headcount:owner"));

    world.stack.delete().await?;
    assert!(world.stack.scale().await?.is_empty(), "the file must not bring the pools back");
    assert_eq!(world.marks(&world.name).await?, set([]));
    Ok(())
}

#[tokio::test]
async fn a_file_in_s3_is_read_as_windows_saves_it_and_a_huge_one_is_refused() -> Result<()> {
    let mut world = World::new(1).await?;
    let s3 = world.account.aws.s3_client().clone();
    s3.create_bucket().bucket(&world.name).send().await?;
    let text = format!("\u{feff}{}", pool_toml("a", &world.name, "min = 2").replace('\n', "\r\n"));
    let utf16 = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (key, bytes) in [("utf8", text.into_bytes()), ("utf16", utf16), ("huge", vec![b'#'; 300_000])] {
        s3.put_object().bucket(&world.name).key(key).body(bytes.into()).send().await?;
        let deployed = world.stack.update(&[("ConfigFile", &format!("s3://{}/{key}", world.name))]).await;
        match key {
            "huge" => assert_says(&deployed.unwrap_err().to_string(), "larger than 200 KiB"),
            _ => deployed?,
        }
    }
    world.tick().await?;
    assert_eq!(world.desired().await?, 2);
    Ok(())
}

#[tokio::test]
async fn a_bucket_in_another_region_is_asked_there() -> Result<()> {
    let mut world = World::new(1).await?;
    let (s3, name) = (world.account.aws.s3_client(), world.name.clone());
    s3.create_bucket().bucket(&name).send().await?;
    s3.put_object()
        .bucket(&name)
        .key("pools")
        .body(pool_toml("a", &name, "min = 2").into_bytes().into())
        .send()
        .await?;
    world
        .scaler_calls
        .intercept(|call| (call.service == "s3" && call.region != "eu-west-1").then_some(Fault::BucketIn("eu-west-1")));
    world.stack.update(&[("ConfigFile", &format!("s3://{name}/pools"))]).await?;
    world.tick().await?;
    assert_eq!((world.desired().await?, world.metric_of(None, "ConfigError").await?), (2, Some(0.0)));
    Ok(())
}

#[tokio::test]
async fn what_the_functions_cannot_do_fails_the_deploy() -> Result<()> {
    let mut world = World::new(1).await?;
    let (sqs, asg) = (format!("{{ kind = 'sqs', url = '{}' }}", world.name), "{ kind = 'asg', name = 'a' }");
    for (queue, fleet, message) in [
        (
            &*sqs,
            "{ kind = 'processes', name = 'a', command = ['true'] }",
            "processes fleet needs the scaler's own machine",
        ),
        (&sqs, "{ kind = 'docker', name = 'a', image = 'a' }", "docker fleet needs the scaler's own machine"),
        ("{ kind = 'command', command = ['true'] }", asg, "command queue needs the scaler's own machine"),
        (
            &sqs,
            "{ kind = 'heroku', app = 'a', process = 'b', api_key = 'env:KEY' }",
            "cannot reach the secret \"env:KEY\"",
        ),
    ] {
        let location =
            world.write_file(&format!("[pools.a]\nworkers = 'unknown'\nqueues = [{queue}]\nfleet = {fleet}")).await?;
        assert_says(&world.stack.update(&[("ConfigFile", &location)]).await.unwrap_err().to_string(), message);
    }
    assert_says(&world.refusal(&[("ConfigFile", "ssm:pools")]).await, "has no effect beside ConfigFile");
    Ok(())
}

#[tokio::test]
async fn a_redis_list_with_its_password_in_secrets_manager_steers_a_group() -> Result<()> {
    let (mut world, redis) = (World::new(1).await?, Redis::start()?);
    redis.cli().args(["RPUSH", "jobs", "a", "b", "c"]).read()?;
    redis.cli().args(["CONFIG", "SET", "requirepass", "open-sesame"]).read()?;
    let secret = world.account.aws.secrets_manager_client().create_secret().name(&world.name);
    secret.secret_string("open-sesame").send().await?;

    let (name, url) = (&world.name, redis.url());
    let file = format!(
        "[pools.a]\nfleet = {{ kind = 'asg', name = '{name}' }}\nrule = {{ kind = 'queue-size', items_per_instance = 1 }}\n\
         queues = [{{ kind = 'redis', url = '{url}', name = 'jobs', layout = 'list', \
         password = 'secretsmanager:{name}' }}]\nworkers = 'unknown'"
    );
    let location = world.write_file(&file).await?;
    world.stack.update(&[("ConfigFile", &location), ("AllowSecrets", "true")]).await?;
    world.tick().await?;
    world.stack.publish().await?;
    assert_eq!((world.desired().await?, world.metric_of(Some("a"), "JobsWaiting").await?), (3, Some(3.0)));
    assert!(!format!("{:?}", world.stack.scaler.log()).contains("open-sesame"));
    Ok(())
}
