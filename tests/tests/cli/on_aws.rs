//! The daemon and the operator's commands, against moto.

use anyhow::Result;
use aws_sdk_autoscaling::types::AutoScalingGroup;
use headcount_engine::StoredConfig;
use headcount_runtime::{Config, Connector};
use headcount_testbed::Signal;
use headcount_tests::aws::{Account, Proxy, shared_moto, unique};
use serde_json::json;

use crate::site::{Site, aws_pool, pool, says};

/// A queue with 30 jobs and a group with one instance, of one new name.
pub async fn queue_and_group(account: &Account) -> Result<String> {
    let name = unique("jobs");
    account.send(&account.create_queue(&name, &[]).await?, 0..30).await?;
    account.create_group(&name, 1, 20).await?;
    Ok(name)
}

/// Whether it has a protected instance, a tag, a suspended process, and protection from launch.
fn marks(group: &AutoScalingGroup) -> [bool; 4] {
    [
        group.instances().iter().any(|instance| instance.protected_from_scale_in == Some(true)),
        !group.tags().is_empty(),
        !group.suspended_processes().is_empty(),
        group.new_instances_protected_from_scale_in == Some(true),
    ]
}

#[tokio::test]
async fn uninstall_hands_the_group_back() -> Result<()> {
    let account = Account::at(shared_moto())?;
    let name = queue_and_group(&account).await?;
    let site = Site::on(shared_moto(), &aws_pool(&name, ""))?;
    site.out("run --once")?;
    assert_eq!(marks(&account.group(&name).await?), [true; 4]);
    says(&site.out("status")?, &["30 waiting", "3 (3 in service), 3 wanted", "Paid hour", "min left"]);

    site.write("shadow.toml", format!("state = 'shadow'\n{}", aws_pool(&name, "dry_run = true")))?;
    says(&site.out("uninstall --config shadow.toml")?, &["nothing to undo"]);
    assert_eq!(marks(&account.group(&name).await?), [true; 4], "a dry run has nothing to hand back");

    says(&site.out("uninstall")?, &["resume AZRebalance", "remove the owner tag"]);
    assert_eq!((marks(&account.group(&name).await?), account.desired(&name).await?), ([false; 4], 3));
    says(&site.out("uninstall")?, &["nothing to undo"]);
    Ok(())
}

#[tokio::test]
async fn a_reload_that_points_a_pool_at_another_group_hands_back_the_first() -> Result<()> {
    let account = Account::at(shared_moto())?;
    let (first, second) = (queue_and_group(&account).await?, queue_and_group(&account).await?);
    let site = Site::on(shared_moto(), &aws_pool(&first, ""))?;
    let mut daemon = site.daemon()?;
    daemon.process.wait_for_output("resize from 1 to 3")?;

    let moved = aws_pool(&first, "").replace(&format!("name = '{first}'"), &format!("name = '{second}'"));
    site.write("headcount.toml", moved)?;
    daemon.process.signal(Signal::SIGHUP)?;
    daemon.process.wait_for_output("has been handed back")?;
    daemon
        .process
        .wait_until("the second group to grow", |it| it.output().matches("resize from 1 to 3").count() == 2)?;
    assert_eq!((marks(&account.group(&first).await?), marks(&account.group(&second).await?)), ([false; 4], [true; 4]));
    Ok(())
}

#[tokio::test]
async fn a_stack_is_operated_by_its_name_alone() -> Result<()> {
    let account = Account::at(shared_moto())?;
    let name = queue_and_group(&account).await?;
    account.create_table(&name).await?;
    let template = json!({ "Resources": {}, "Outputs": { "StateTable": { "Value": name } } });
    let cloudformation = aws_sdk_cloudformation::Client::new(account.aws.config());
    let id = cloudformation.create_stack().stack_name(&name).template_body(template.to_string()).send().await?.stack_id;
    let toml = format!("state = 'dynamodb://{name}'\n{}", aws_pool(&name, ""));
    StoredConfig(account.aws.store(&name)).write(&toml).await?;
    let scaler = Connector::new().with_aws(account.aws.clone()).engine(&Config::parse(&toml)?).await?;
    let scaler = scaler.with_owner(&id.unwrap_or_default());
    scaler.tick().await;

    let site = Site::on(shared_moto(), "")?;
    let on_stack = |command: &str| site.out(&format!("{command} --stack {name}"));
    says(&on_stack("status")?, &["30 waiting", "resize from 1 to 3"]);
    says(&on_stack("explain")?, &["asked for 3 workers"]);
    says(&on_stack("check")?, &["0 errors", "as a stack"]);
    on_stack("pause --size 5")?;
    scaler.tick().await;
    assert_eq!(account.desired(&name).await?, 5);
    says(&on_stack("resume")?, &["resumed"]);
    site.run("status --stack absent")?.expect(2, &["absent"]);

    site.write("headcount.toml", &toml)?;
    says(&site.out("uninstall")?, &["nothing to undo"]);
    says(&on_stack("explain")?, &["resize from 3 to 5"]);
    site.run("check")?.expect(1, &["the fleet is steered by", &format!("--stack {name}")]);
    Ok(())
}

#[test]
fn pools_without_aws_never_look_for_credentials() -> Result<()> {
    let watcher = Proxy::start(headcount_testbed::NOWHERE)?;
    let site = Site::on(watcher.url(), &pool("jobs", ""))?;
    site.set("jobs", 30, 0)?;
    site.write("aws.toml", aws_pool("jobs", ""))?;
    let calls_of = |line: &str| {
        let mut command = site.command(line)?;
        for name in ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION", "AWS_DEFAULT_REGION"] {
            command.env_remove(name);
        }
        command
            .env("AWS_EC2_METADATA_DISABLED", "false")
            .env("AWS_EC2_METADATA_SERVICE_ENDPOINT", watcher.url())
            .output()?;
        anyhow::Ok(watcher.take_calls().len())
    };
    for line in ["run --once", "check", "status", "explain", "pause", "uninstall"] {
        assert_eq!(calls_of(line)?, 0, "{line}");
    }
    assert!(calls_of("status --config aws.toml")? > 0, "the mock does see a search for credentials");
    Ok(())
}
