//! `infra/workers.yaml`: its user data is run under a scratch root, and the agent that it sets up is held to its policy.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use anyhow::Result;
use headcount_testbed::{NOWHERE, Process, Run, SafeEnv, binary};
use headcount_tests::agents::{MockMetadata, instance_arn};
use headcount_tests::aws::{REGION, unique};
use regex::{Captures, Regex};
use serde_norway::Value;

use crate::rig::Rig;

const SERVICE: &str = include_str!("../../../infra/headcount-agent.service");

fn resources() -> Value {
    serde_norway::from_str::<Value>(include_str!("../../../infra/workers.yaml")).unwrap()["Resources"].clone()
}

/// `Fn::Sub`, whose syntax systemd's variables share.
fn substitute(text: &str, values: &BTreeMap<&str, &str>) -> String {
    let value = |found: &Captures| {
        found[1].strip_prefix('!').map_or_else(|| values[&found[1]].to_owned(), |name| format!("${{{name}}}"))
    };
    Regex::new(r"\$\{([^}]+)\}").unwrap().replace_all(text, value).into_owned()
}

/// Each (action, resource, key) that the agent's policy allows, with conditions taken as false.
fn allowed(values: &BTreeMap<&str, &str>) -> BTreeSet<[String; 3]> {
    let resolve = |value: &Value| match value.as_str() {
        Some("Queue.Arn") => values["Queue"].to_owned(),
        text => substitute(text.or_else(|| value[2].as_str()).unwrap_or_default(), values),
    };
    let role = &resources()["Role"]["Properties"];
    let statements = role["Policies"][0]["PolicyDocument"]["Statement"].as_sequence().unwrap();
    let grants = statements.iter().flat_map(|statement| {
        let resource = resolve(&statement["Resource"]);
        let key = resolve(&statement["Condition"]["ForAllValues:StringEquals"]["dynamodb:LeadingKeys"][0]);
        let actions = statement["Action"].as_sequence().unwrap().iter();
        actions.map(move |action| [action.as_str().unwrap().to_owned(), resource.clone(), key.clone()])
    });
    grants.collect()
}

fn parameters(user_data: &str) -> BTreeMap<&'static str, &str> {
    BTreeMap::from([
        ("AWS::Partition", "aws"),
        ("AWS::Region", REGION),
        ("AWS::AccountId", "ACCOUNT"),
        ("AgentUrl", "s3://bucket/agent"),
        ("HeadcountStack", "headcount"),
        ("PoolName", ""),
        ("Queue", "jobs"),
        ("Slots", "1"),
        ("UserData", user_data),
    ])
}

fn reroot(rig: &Rig, text: &str) -> String {
    let root = rig.home.path().display();
    text.replace("/etc/", &format!("{root}/etc/")).replace("/usr/local/bin", &format!("{root}/bin"))
}

/// Runs the user data, with `systemctl` writing its arguments to the log.
fn boot(rig: &Rig, values: &BTreeMap<&str, &str>) -> Result<()> {
    let template = resources();
    let user_data = template["LaunchTemplate"]["Properties"]["LaunchTemplateData"]["UserData"]["Fn::Base64"].as_str();
    let machine = r#"id() { :; }; systemctl() { echo "$*" >> log; }; aws() { cp "$AGENT" "$4"; }; mkdir -p bin etc/systemd/system"#;
    let script =
        rig.home.write("boot", format!("{machine}\n{}", reroot(rig, &substitute(user_data.unwrap(), values))))?;
    let mut boot = Command::new("bash");
    boot.safe_env(NOWHERE).env("AGENT", binary("headcount-agent")?).current_dir(rig.home.path()).arg(script);
    boot.read().map(drop)
}

#[test]
fn with_no_job_installed_no_agent_is_started() -> Result<()> {
    for user_data in ["", "echo forgot the job"] {
        let rig = Rig::new()?;
        let error = boot(&rig, &parameters(user_data)).unwrap_err().to_string();
        assert!(error.contains("install it through UserData"), "{error}");
        assert!(!rig.path("log").exists() && !rig.path("bin/headcount-job").exists());
    }
    Ok(())
}

#[test]
fn it_sets_no_desired_capacity_and_fixes_no_name() {
    let text = serde_norway::to_string(&resources()).unwrap();
    for property in ["DesiredCapacity", "QueueName", "RoleName", "ProfileName", "TemplateName", "GroupName"] {
        assert!(!text.contains(&format!("{property}:")), "{property}");
    }
}

#[tokio::test]
async fn its_user_data_sets_up_an_agent_that_makes_just_the_calls_that_its_policy_allows() -> Result<()> {
    let (rig, metadata, stack, arn) = (Rig::new()?, MockMetadata::start("i-1")?, unique("stack"), instance_arn("i-1"));
    let queue = rig.queue(&[("VisibilityTimeout", "1")]).await?;
    rig.account.create_table(&format!("{stack}-state")).await?;
    rig.account.send(&queue, ["job"]).await?;
    let job = "printf '#!/bin/sh\\n[ $HEADCOUNT_RECEIVE_COUNT = 2 ]' > /usr/local/bin/headcount-job";
    let mut values = parameters(job);
    values.extend([("ec2:SourceInstanceARN", &*arn), ("HeadcountStack", &stack), ("Queue", &queue)]);
    boot(&rig, &values)?;
    assert_eq!(rig.read("etc/systemd/system/headcount-agent.service"), reroot(&rig, SERVICE));
    assert_eq!(rig.log().last().unwrap(), "enable --now --no-block headcount-agent");
    assert_eq!(rig.path("bin/headcount-agent").metadata()?.permissions().mode() & 0o777, 0o755);

    let settings = rig.read("etc/headcount/agent.env");
    let settings: BTreeMap<&str, &str> = settings.lines().filter_map(|line| line.split_once('=')).collect();
    let start =
        substitute(&reroot(&rig, SERVICE.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap()), &settings);
    let mut command = rig.agent()?;
    command.env("AWS_EC2_METADATA_SERVICE_ENDPOINT", metadata.url()).envs(&settings).args(start.split(' ').skip(1));
    Process::spawn(&mut command)?.wait_for_output("job done")?;

    let made = rig.proxy.calls().into_iter().map(|call| {
        let (body, action) = (call.json(), format!("{}:{}", call.service, call.action));
        let table = |name| format!("arn:aws:dynamodb:{REGION}:ACCOUNT:table/{name}");
        let resource = body["TableName"].as_str().map_or_else(|| body["QueueUrl"].as_str().unwrap().to_owned(), table);
        [action, resource, body["Key"]["pk"]["S"].as_str().unwrap_or_default().to_owned()]
    });
    assert_eq!(made.collect::<BTreeSet<_>>(), allowed(&values));
    Ok(())
}
