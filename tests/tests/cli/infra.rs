//! The files that start the daemon.

use anyhow::{Context, Result};
use headcount_runtime::Config;
use headcount_testbed::{Kubernetes, Run, wait_until, workspace_root};

use crate::site::{Ended, Site, pool};

fn infra(name: &str) -> Result<String> {
    Ok(std::fs::read_to_string(workspace_root().join("infra").join(name))?)
}

#[test]
fn the_service_files_commands_run_the_daemon() -> Result<()> {
    for (file, before) in
        [("Procfile", "headcount: ./headcount "), ("headcount.service", "ExecStart=/usr/local/bin/headcount ")]
    {
        let site = Site::new(&pool("jobs", ""))?;
        site.set("jobs", 30, 0)?;
        let text = infra(file)?.replace("/etc/headcount/", "");
        let arguments = text.lines().find_map(|line| line.strip_prefix(before)).context(file)?;
        site.run(&format!("{arguments} --once"))?.expect(0, &["resize from 0 to 3"]);
    }
    Ok(())
}

#[test]
fn the_manifest_applies_and_its_role_is_enough() -> Result<()> {
    let cluster = Kubernetes::start()?;
    let kubectl = |line: &str| cluster.kubectl().current_dir(workspace_root()).args(line.split(' ')).read();
    kubectl("apply --validate=strict -f infra/kubernetes.yaml")?;
    Config::parse(&kubectl(r"get configmap headcount -o jsonpath={.data.headcount\.toml}")?)?;
    kubectl("create deployment worker --image=worker --replicas=0")?;
    let kubeconfig = cluster.write_kubeconfig("headcount", kubectl("create token headcount")?.trim())?;

    let site = Site::new(
        "[pools.jobs]\nqueues = [{ kind = 'command', command = ['cat', 'jobs.queue'] }]\n\
         fleet = { kind = 'kubernetes', deployment = 'worker' }\nmin = 0\nworkers = 'interruptible'\nidle_time = '0s'",
    )?;
    let as_daemon = |line: &str| Ended::of(site.command(line)?.env("KUBECONFIG", &kubeconfig));
    let replicas = || kubectl("get deployment worker -o jsonpath={.spec.replicas}").unwrap_or_default();
    site.set_waiting("jobs", 30)?;
    as_daemon("check")?.expect(0, &["0 errors"]);
    as_daemon("run --once")?.expect(0, &["resize from 0 to 3"]);
    assert!(kubectl("get deployment worker -o jsonpath={.metadata.annotations}")?.contains("headcount/owner"));

    // No node runs them, so their status is set by hand.
    let pods = || kubectl("get pods -l app=worker -o name").unwrap_or_default();
    wait_until("three pods", || pods().lines().count() == 3)?;
    let ready = r#"{"status":{"phase":"Running","conditions":[{"type":"Ready","status":"True"}]}}"#;
    for pod in pods().lines() {
        kubectl(&format!("patch {pod} --subresource=status --type=merge -p {ready}"))?;
    }
    site.set_waiting("jobs", 10)?;
    wait_until("the deployment to shrink", || {
        let tick = as_daemon("run --once").expect("it starts");
        tick.expect(0, &[]);
        print!("{}", tick.out);
        replicas() == "1"
    })
}
