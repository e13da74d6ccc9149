//! `sam deploy` of the real template on ministack, which runs its custom resources and its schedule.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use headcount_testbed::{Ministack, PATIENCE, Run, SafeEnv, Scratch, Tool, binary, workspace_root};
use headcount_tests::aws::{Account, Proxy, shared_moto, unique};

use crate::world::assert_says;

/// Names the folder that `sam build` made, to deploy that in place of cargo's debug binaries.
const BUILT: &str = "HEADCOUNT_SAM_BUILD";

/// The template beside its functions' code, where `sam deploy` looks for them when there has been no build.
fn package(scratch: &Path) -> Result<PathBuf> {
    if let Some(built) = std::env::var_os(BUILT) {
        return Ok(Path::new(&built).join("template.yaml"));
    }
    for name in ["publisher", "scaler"] {
        let folder = scratch.join("functions").join(name);
        std::fs::create_dir_all(&folder)?;
        // A debug binary is too large to zip quickly, so the package only points at it.
        let bootstrap = folder.join("bootstrap");
        std::fs::write(&bootstrap, format!("#!/bin/sh\nexec '{}'\n", binary(name)?.display()))?;
        std::fs::set_permissions(bootstrap, std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
    }
    std::fs::copy(workspace_root().join("template.yaml"), scratch.join("template.yaml"))?;
    Ok(scratch.join("template.yaml"))
}

#[tokio::test(flavor = "multi_thread")]
async fn sam_deploys_the_template_its_schedule_grows_the_group_and_deleting_it_cleans_up() -> Result<()> {
    // ministack has no protection or suspension, so the functions find the group on moto. All else is ministack's.
    let (name, moto, fleet_calls) = (unique("jobs"), Account::at(shared_moto())?, Proxy::start(shared_moto())?);
    let on_moto = ["AWS_ENDPOINT_URL_AUTO_SCALING", "AWS_ENDPOINT_URL_EC2"].map(|name| (name, fleet_calls.url()));
    let ministack = Ministack::start_with(&[&on_moto[..], &[("AUTH", "true")]].concat())?;
    let account = Account::at(ministack.url())?;
    let queue = account.create_queue(&name, &[]).await?;
    account.send(&queue, 0..50).await?;
    moto.create_group(&name, 1, 10).await?;

    let scratch = Scratch::new()?;
    let (template, tool) = (package(scratch.path())?, Tool::Sam.install()?);
    let sam = |words: &[&str]| {
        let mut command: Command = tool.command("sam");
        command.safe_env(ministack.url()).current_dir(scratch.path()).env("COLUMNS", "1000").args(words);
        command
    };
    let deploy = |stack: &str, more: &str| {
        let mut command = sam(&["deploy", "--resolve-s3", "--capabilities", "CAPABILITY_IAM", "--stack-name", stack]);
        command.args(["--on-failure", "DELETE", "--template-file"]).arg(&template).env("SAM_CLI_POLL_DELAY", "0.5");
        command.args(["--parameter-overrides", &format!("Queue={queue} Group={name} {more}")]).read()
    };
    let refusal = |more: &str| deploy("headcount", more).unwrap_err().to_string();
    assert_says(&refusal(""), "Workers=agent if");
    assert_says(&refusal("Workers=unknown Min=8 Max=4"), "Min, Max: min (8) exceeds max (4)");
    let schedule = "{time_zone='Europe/London',periods=[{days=['mon-fri'],start='9:00',end='17:00',min=2}]}";
    assert_says(&deploy("headcount", &format!("Workers=unknown Schedule={schedule}"))?, "headcount-state");

    let cloudwatch = account.aws.cloudwatch_client();
    let scheduled_runs = async {
        loop {
            let metrics = cloudwatch.list_metrics().namespace("Headcount").send().await?;
            let has = |name| metrics.metrics().iter().any(|metric| metric.metric_name() == Some(name));
            if has("WorkersToAdd") && has("WorkersWanted") {
                return anyhow::Ok(());
            }
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        }
    };
    tokio::time::timeout(PATIENCE, scheduled_runs).await.unwrap_or_else(|_| panic!("{}", ministack.log()))?;
    assert_eq!(moto.desired(&name).await?, 5);
    assert_eq!(cloudwatch.describe_alarms().alarm_name_prefix("headcount-").send().await?.metric_alarms().len(), 7);

    // The commands need only the stack's name.
    let cli = binary("headcount")?;
    let headcount = |words: &[&str]| {
        let mut command = Command::new(&cli);
        command.safe_env(ministack.url()).envs(on_moto).current_dir(scratch.path());
        command.args(words).args(["--stack", "headcount"]).read()
    };
    assert_says(&headcount(&["explain", "headcount"])?, "asks for 5 workers");
    headcount(&["pause", "headcount"])?;
    assert_says(&headcount(&["status"])?, "PAUSED");

    sam(&["delete", "--no-prompts", "--stack-name", "headcount", "--region", "us-east-1"]).read()?;
    let group = moto.group(&name).await?;
    assert!(group.tags().is_empty() && group.suspended_processes().is_empty(), "{group:?}");
    assert!(group.instances().iter().all(|instance| instance.protected_from_scale_in == Some(false)));
    Ok(())
}
