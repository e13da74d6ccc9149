//! A stack that 0.1.0 deployed, when `workers` could be left out. The stored texts are that release's.

use anyhow::Result;
use headcount_store::Update;
use serde_json::{Value, json};

use crate::world::{World, assert_says, set};

fn stored_toml(world: &World) -> String {
    let World { name, queue, .. } = world;
    format!(
        "interval = \"1m\"\nstate = \"dynamodb://{name}-state\"\n\n[pools.{name}.fleet]\nkind = \"asg\"\nname = \"{name}\"\n\n\
         [[pools.{name}.queues]]\nkind = \"sqs\"\nurl = \"{queue}\"\n\n[pools.{name}.rule]\nkind = \"queue-size\"\n"
    )
}

/// `notes` is text, as the stack compares it byte for byte.
async fn store(world: &World, notes: String) -> Result<()> {
    let fields = [("format", "1".to_owned()), ("toml", Value::from(stored_toml(world)).to_string()), ("notes", notes)];
    let set = fields.map(|(name, value)| (name.to_owned(), Some(value))).into();
    let table = world.account.aws.store(&format!("{}-state", world.name));
    table.update("config", &Update { set, ..Update::default() }).await?;
    Ok(())
}

#[tokio::test]
async fn its_settings_go_on_as_unknown_and_a_pool_that_it_was_leaving_is_handed_back() -> Result<()> {
    let (mut world, left) = (World::new(1).await?, World::new(1).await?);
    world.deploy(&[("Group", &left.name)]).await?;
    world.tick().await?;
    let (group, fleet) = (&left.name, json!({ "kind": "asg", "name": left.name }));
    let leaving = format!(r#"{{"pool":"old","fleet":"asg {group}","since":0,"settings":{{"fleet":{fleet}}}}}"#);
    store(&world, format!(r#"{{"revision":2,"file":null,"leaving":[{leaving}]}}"#)).await?;

    world.send(30).await?;
    world.tick().await?;
    world.stack.publish().await?;
    assert_eq!((world.desired().await?, world.marks(group).await?), (3, set([])));

    world.stack.delete().await?;
    assert_eq!(world.marks(&world.name).await?, set([]));
    Ok(())
}

#[tokio::test]
async fn a_file_without_workers_leaves_the_last_good_configuration_steering_and_says_what_to_add() -> Result<()> {
    let mut world = World::new(1).await?;
    let location = world.write_file(&stored_toml(&world)).await?;
    // CloudFormation passes the old default again.
    let parameters = [("ConfigFile", &*location), ("Workers", "unknown")];
    assert_says(&world.stack.update(&parameters).await.unwrap_err().to_string(), "workers is not set");

    let file = format!(r#"{{"location":"{location}","stack_wide":{{"interval":null,"dry_run":false}}}}"#);
    store(&world, format!(r#"{{"revision":1,"file":{file},"leaving":[]}}"#)).await?;
    world.stack.update(&parameters).await?;
    assert_says(&world.stack.template.value_of("Adoption.Warnings"), "workers is not set");
    world.send(30).await?;
    world.tick().await?;
    assert_eq!((world.desired().await?, world.metric_of(None, "ConfigError").await?), (3, Some(1.0)));
    Ok(())
}
