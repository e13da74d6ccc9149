//! `headcount check`.

use anyhow::Result;
use headcount_testbed::Ministack;
use headcount_tests::aws::{Account, Fault, Proxy, shared_moto};
use serde_json::json;

use crate::on_aws::queue_and_group;
use crate::record::publish_history;
use crate::site::{Ended, Site, aws_pool, pool, says};

#[tokio::test]
async fn it_warns_with_fixes_and_changes_nothing() -> Result<()> {
    let (account, proxy) = (Account::at(shared_moto())?, Proxy::start(shared_moto())?);
    let name = queue_and_group(&account).await?;
    let policy =
        account.aws.autoscaling_client().put_scaling_policy().auto_scaling_group_name(&name).policy_name("cpu");
    policy.adjustment_type("ChangeInCapacity").scaling_adjustment(1).send().await?;
    publish_history(&account, &name, 120, [10.0, 13.0, 10.0, 7.0]).await?;
    proxy.inject("SimulatePrincipalPolicy", Fault::Deny);
    let settings = "max = 50\nrelease = 'minute-55'\nrule = { kind = 'wait-target', wait = '30s' }\n[profiles.never]";
    let site = Site::on(proxy.url(), &aws_pool(&name, settings))?;

    site.run("check")?.expect(
        0,
        &[
            "profile \"never\" never opens",
            "the scaling policy cpu also resizes",
            "has MaxSize 20",
            "billed by the second",
            "wait (30s) is shorter than a boot (1m 30s)",
            "its visibility timeout is 30s, so running jobs are delivered again",
            "could not be simulated",
            "0 errors, 6 warnings",
            "What Headcount costs as a stack",
        ],
    );
    assert!(proxy.calls().iter().all(|call| call.is_read() || call.action == "SimulatePrincipalPolicy"));
    assert_eq!(site.files()?, ["headcount.toml"]);
    let report = site.json("check")?;
    assert!(report["sections"][1]["advice"].as_array().unwrap().iter().all(|advice| advice["fix"] != ""));
    // One call every 10 s at $0.40 a million, and two metrics a minute at $0.01 a thousand.
    assert!((report["costs"][0]["dollars"].as_f64().unwrap() - (0.10368 + 0.864)).abs() < 1e-6);
    Ok(())
}

#[tokio::test]
async fn workers_that_renew_the_visibility_timeout_get_no_warning() -> Result<()> {
    let account = Account::at(shared_moto())?;
    let name = queue_and_group(&account).await?;
    publish_history(&account, &name, 120, [10.0, 10.0, 10.0, 7.0]).await?;
    let site = Site::on(shared_moto(), &aws_pool(&name, "release = 'auto'"))?;
    says(&site.out("check")?, &["hardly any is delivered twice", "0 errors, 0 warnings"]);
    Ok(())
}

#[test]
fn what_stops_the_job_is_an_error() -> Result<()> {
    let config = format!("state = 'no/such/folder'\n{}", aws_pool("absent", "workers = 'agent'\naudit_queue = 'gone'"));
    let site = Site::on(shared_moto(), &config)?;
    let errors = [
        "no/such/folder cannot be written",
        "queue absent cannot be read",
        "fleet asg absent cannot be read",
        "cannot report to a state file",
        "audit_queue cannot be read",
        "5 errors",
    ];
    site.run("check")?.expect(1, &errors);
    site.run("check --offline")?.expect(0, &["valid, with 1 pool"]);
    Ok(())
}

#[test]
fn without_aws_it_costs_nothing() -> Result<()> {
    let site = Site::new(&pool("jobs", "max = 2"))?;
    site.set("jobs", 0, 3)?;
    says(&site.out("check")?, &["the fleet has 3 workers, over max (2)", "$0 a month"]);
    Ok(())
}

/// moto has the group, and ministack has IAM's simulator.
#[tokio::test]
async fn a_missing_permission_is_found_without_making_the_call() -> Result<()> {
    let (ministack, account) = (Ministack::start()?, Account::at(shared_moto())?);
    let name = queue_and_group(&account).await?;
    let (iam_account, sts) = (Account::at(ministack.url())?, Proxy::start(shared_moto())?);
    let iam = aws_sdk_iam::Client::new(iam_account.aws.config());
    let trust = json!({ "Version": "2012-10-17", "Statement": [{ "Effect": "Allow", "Principal": { "Service": "ec2.amazonaws.com" }, "Action": "sts:AssumeRole" }] });
    iam.create_role().role_name("scaler").assume_role_policy_document(trust.to_string()).send().await?;
    let session = format!("arn:aws:sts::{}:assumed-role/scaler/i-1", Ministack::ACCOUNT);
    let identity = format!("<GetCallerIdentityResult><Arn>{session}</Arn></GetCallerIdentityResult>");
    sts.inject(
        "GetCallerIdentity",
        Fault::Reply(format!("<GetCallerIdentityResponse>{identity}</GetCallerIdentityResponse>")),
    );
    let site = Site::on(sts.url(), &aws_pool(&name, "release = 'auto'"))?;
    let check_with = async |actions: &[&str]| {
        let policy = json!({ "Version": "2012-10-17", "Statement": [{ "Effect": "Allow", "Action": actions, "Resource": "*" }] });
        iam.put_role_policy().role_name("scaler").policy_name("own").policy_document(policy.to_string()).send().await?;
        Ended::of(site.command("check")?.env("AWS_ENDPOINT_URL_IAM", ministack.url()))
    };

    let lacking = check_with(&["sqs:*", "ec2:*", "cloudwatch:*", "autoscaling:Describe*", "autoscaling:Set*"]).await?;
    lacking
        .expect(1, &["role/scaler may not call", "autoscaling:TerminateInstanceInAutoScalingGroup", &name, "1 error"]);
    assert!(!lacking.out.contains("SetDesiredCapacity"));
    check_with(&["sqs:*", "ec2:*", "cloudwatch:*", "autoscaling:*"]).await?.expect(0, &["permissions that it needs"]);
    assert_eq!(account.desired(&name).await?, 1);
    Ok(())
}
