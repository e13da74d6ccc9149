//! `headcount init`, from flags.

use anyhow::Result;
use headcount_runtime::Config;
use headcount_testbed::workspace_root;
use headcount_tests::aws::{Account, shared_moto};

use crate::on_aws::queue_and_group;
use crate::site::{Ended, Site, says};

#[tokio::test]
async fn it_writes_a_configuration_that_runs_and_parameters_that_the_template_has() -> Result<()> {
    let account = Account::at(shared_moto())?;
    let (name, site) = (queue_and_group(&account).await?, Site::on(shared_moto(), "")?);
    let line = format!("init --queue {name} --group {name} --wait 5m --max 4 --workers unknown");
    says(&site.out(&line)?, &["30 waiting", "Wrote headcount.toml and samconfig.toml"]);
    let pool = Config::parse(&site.read("headcount.toml"))?.pools.remove(&name).unwrap();
    assert_eq!((pool.rule.kind(), pool.min.0, pool.max.0), ("wait-target", 0, 4));
    says(&site.out("check")?, &["0 errors, 0 warnings"]);
    site.out("run --once")?;
    assert_eq!(site.json("explain")?["decision"]["summary"]["waiting"], 30);

    let template: serde_norway::Value =
        serde_norway::from_slice(&std::fs::read(workspace_root().join("template.yaml"))?)?;
    let sam: toml::Table = site.read("samconfig.toml").parse()?;
    let overrides = sam["default"]["deploy"]["parameters"]["parameter_overrides"].as_str().unwrap();
    says(overrides, &["TargetWait=\"5m\"", "Max=\"4\"", &format!("Group=\"{name}\"")]);
    for (parameter, _) in overrides.split(' ').filter_map(|pair| pair.split_once('=')) {
        assert!(template["Parameters"].get(parameter).is_some(), "{parameter}");
    }

    site.run(&line)?.expect(2, &["headcount.toml exists", "--force"]);
    site.out(&format!("{} --force", line.replace("unknown", "agent")))?;
    says(&site.read("headcount.toml"), &[&format!("state = \"dynamodb://headcount-{name}-state\"")]);
    Ok(())
}

/// A shell reads the line, with a `sam` that prints its arguments.
#[tokio::test]
async fn the_deploy_line_can_be_pasted() -> Result<()> {
    let account = Account::at(shared_moto())?;
    let (name, site) = (queue_and_group(&account).await?, Site::on(shared_moto(), "")?);
    let group = format!("{name} (it's $HOME)");
    account.create_group(&group, 1, 20).await?;
    let mut init = site.command(&format!("init --queue {name} --workers interruptible"))?;
    let ended = Ended::of(init.args(["--group", &group, "--wait", "1 minute 30 seconds"]))?;
    let lines: Vec<&str> = ended.out.lines().filter(|line| line.contains("sam deploy")).collect();
    assert_eq!(lines.len(), 1, "{ended:#?}");

    let script = format!("sam() {{ printf '%s\\n' \"$@\"; }}; {}", lines[0]);
    let words = Ended::of(std::process::Command::new("bash").args(["-c", &script]))?.out;
    let start = format!("deploy\n--stack-name\nheadcount-{name}\n--region\nus-east-1\n--resolve-s3\n");
    says(&words, &[&start, "\nTargetWait=1m30s\nWorkers=interruptible\n", &format!("\nGroup=\"{group}\"\n")]);
    assert!(!words.contains("--guided"));
    Ok(())
}

#[tokio::test]
async fn it_writes_nothing_that_would_not_work() -> Result<()> {
    let account = Account::at(shared_moto())?;
    let (name, site) = (queue_and_group(&account).await?, Site::on(shared_moto(), "")?);
    queue_and_group(&account).await?;
    for (flags, code, saying) in [
        (format!("--group {name}"), 2, "name an SQS queue with --queue"),
        (format!("--queue absent --group {name}"), 1, "queue absent"),
        (format!("--queue {name} --group absent"), 1, "no Auto Scaling group \"absent\""),
        (format!("--queue {name} --group {name} --wait 120"), 2, "--wait (120)"),
        (format!("--queue {name} --group {name} --max 0"), 2, "already has 1 worker"),
        (format!("--queue {name} --group {name} --pool a/b"), 2, "letters, digits"),
    ] {
        site.run(&format!("init --workers agent {flags}"))?.expect(code, &[saying]);
    }
    assert_eq!(site.files()?, Vec::<String>::new());
    Ok(())
}
