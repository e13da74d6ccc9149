//! `headcount init`, from flags.

use anyhow::Result;
use headcount_core::config::Config;
use headcount_testbed::workspace_root;
use headcount_tests::aws::{Account, shared_moto};

use crate::on_aws::queue_and_group;
use crate::site::{Site, says};

#[tokio::test]
async fn it_writes_a_configuration_that_runs_and_parameters_that_the_template_has() -> Result<()> {
    let account = Account::at(shared_moto())?;
    let (name, site) = (queue_and_group(&account).await?, Site::on(shared_moto(), "")?);
    let line = format!("init --queue {name} --group {name} --wait 5m --max 4");
    says(&site.out(&line)?, &["30 waiting", "Wrote headcount.toml and samconfig.toml"]);
    let pool = Config::parse(&site.read("headcount.toml"))?.pools.remove(&name).unwrap();
    assert_eq!((pool.rule.kind(), pool.min, pool.max), ("wait-target", 0, 4));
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
    site.out(&format!("{line} --force --workers agent"))?;
    says(&site.read("headcount.toml"), &[&format!("state = \"dynamodb://headcount-{name}-state\"")]);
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
        site.run(&format!("init {flags}"))?.expect(code, &[saying]);
    }
    assert_eq!(site.files()?, Vec::<String>::new());
    Ok(())
}
