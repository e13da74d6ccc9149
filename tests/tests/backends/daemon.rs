//! Whole runs of the `headcount` binary, with a real RabbitMQ broker and no cloud.

use std::collections::BTreeSet;
use std::fs;

use anyhow::Result;
use headcount_testbed::{Process, RabbitMq, Run, Tool, wait_for, wait_until};
use headcount_tests::fakes::Fake;
use headcount_tests::fakes::heroku::{API_KEY, APP, Heroku};
use serde_json::Value;

use crate::rabbitmq::BROKER;
use crate::site::Site;
use crate::support::*;

/// Releases without the two quiet minutes. The workers finish their job when asked to stop, so none is cut off.
const QUICK: &str = "workers = \"interruptible\"\nidle_time = \"1s\"";
const MAX: usize = 6;

impl Site {
    /// One pool of `worker.py`, which starts from zero.
    fn with_workers(broker: &RabbitMq, queue: &str, job_seconds: f64, interval: &str, more: &str) -> Result<Self> {
        let (python, worker) = (Tool::PythonQueues.install()?.program("python"), here().join("worker.py"));
        let command =
            format!(r#"[{python:?}, {worker:?}, "{}", "{queue}", "done", "{job_seconds}"]"#, broker.amqp_url());
        let queue = rabbit_queue(broker, queue);
        Self::new(&format!(
            "interval = \"{interval}\"\n[pools.jobs]\nfleet = {{ kind = \"processes\", command = {command} }}\n\
             queues = [{queue}]\nmin = 0\nmax = {MAX}\n{more}"
        ))
    }

    /// The ids of the workers that have a record.
    fn workers(&self) -> BTreeSet<String> {
        let files =
            fs::read_dir(self.folder.path().join("headcount.state.workers/jobs")).into_iter().flatten().flatten();
        files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".json")?.to_owned())).collect()
    }

    /// Each job that was done, and the worker that did it.
    fn done(&self) -> Vec<(u64, String)> {
        let lines = fs::read_to_string(self.folder.path().join("done")).unwrap_or_default();
        lines
            .lines()
            .filter_map(|line| line.split_once(' ').and_then(|(job, by)| Some((job.parse().ok()?, by.to_owned()))))
            .collect()
    }

    fn jobs_done(&self) -> BTreeSet<u64> {
        self.done().into_iter().map(|(job, _)| job).collect()
    }
}

fn rabbit_queue(broker: &RabbitMq, name: &str) -> String {
    let url = broker.management_url();
    format!(
        r#"{{ kind = "rabbitmq", url = "{url}", vhost = "/", name = "{name}", username = "guest", password = "env:RABBIT_PASSWORD" }}"#
    )
}

fn burst(queue: &str, interval: &str, settings: &str) -> Result<()> {
    let broker = BROKER.blocking_read();
    let mut client = Client::start("pika", &broker.amqp_url(), queue)?;
    let site = Site::with_workers(&broker, queue, 0.005, interval, settings)?;
    let mut daemon = Process::spawn(&mut site.headcount("run")?)?;
    daemon.wait_for_output("jobs: ")?;
    assert_eq!(site.workers().len(), 0);

    client.order("send", 5000)?;
    daemon.wait_until("every job", |_| site.jobs_done().len() == 5000)?;
    wait_for("zero workers", 3 * headcount_testbed::PATIENCE, || site.workers().is_empty().then_some(()))?;
    assert!(daemon.terminate()?.success());

    let (mut jobs, workers): (Vec<u64>, BTreeSet<String>) = site.done().into_iter().unzip();
    jobs.sort_unstable();
    assert!(jobs.into_iter().eq(1..=5000), "a job was lost or done twice");
    assert_eq!(workers.len(), MAX);
    assert!(!daemon.output().contains("WARN"), "{}", daemon.output());
    Ok(())
}

#[test]
fn a_burst_goes_from_zero_workers_to_zero_with_each_job_done_once() -> Result<()> {
    burst("burst", "500ms", QUICK)
}

#[test]
#[ignore = "waits out the default idle time of five minutes"]
fn so_does_a_burst_with_default_settings() -> Result<()> {
    burst("slow-burst", "10s", "workers = \"unknown\"")
}

#[test]
fn while_the_broker_is_down_the_fleet_holds_and_then_recovers_unaided() -> Result<()> {
    let mut broker = BROKER.blocking_write();
    Client::start("pika", &broker.amqp_url(), "outage")?.order("send", 600)?;
    let site = Site::with_workers(&broker, "outage", 0.1, "500ms", QUICK)?;
    let mut daemon = Process::spawn(&mut site.headcount("run")?)?;
    daemon.wait_until("the first jobs", |_| site.done().len() >= 20)?;
    let before = site.workers();

    broker.stop()?;
    let refusals = |daemon: &Process| daemon.output().matches("cannot be reached").count();
    let held = daemon.wait_until("ticks for longer than the idle time", |daemon| refusals(daemon) >= 6);
    let (during, done_before) = (site.workers(), site.jobs_done().len());
    broker.start_again()?;
    drop(broker);
    held?;
    assert_says(&daemon.output(), "queue outage cannot be read");
    assert_eq!((&during, before.len()), (&before, MAX));
    assert!(done_before < 600, "the outage came too late to show anything");

    daemon.wait_until("every job, and zero workers", |_| site.jobs_done().len() == 600 && site.workers().is_empty())?;
    // The broker delivers again the one job that each worker could not acknowledge.
    assert!(site.done().len() <= 600 + MAX);
    Ok(())
}

#[test]
fn workers_are_found_again_by_each_single_tick_and_not_started_by_a_dry_run() -> Result<()> {
    let broker = BROKER.blocking_read();
    Client::start("pika", &broker.amqp_url(), "once")?.order("send", 20)?;
    let site = Site::with_workers(&broker, "once", 0.0, "10s", "workers = \"interruptible\"\nidle_time = \"1h\"")?;
    site.headcount("run --once --dry-run")?.read()?;
    assert_eq!(site.workers().len(), 0);

    site.headcount("run --once")?.read()?;
    let started = site.workers();
    wait_until("every job", || site.jobs_done().len() == 20)?;
    let reports: Value = serde_json::from_str(&site.headcount("run --once --json")?.read()?)?;
    assert_eq!((&reports[0]["decision"]["summary"]["workers"], started.len()), (&2.into(), 2));
    assert_eq!(site.workers(), started);
    Ok(())
}

#[test]
fn a_worker_that_dies_is_replaced_and_the_reason_says_so() -> Result<()> {
    let site = Site::new(
        r#"interval = "200ms"
        [pools.jobs]
        workers = "unknown"
        queues = [{ kind = "command", command = ["echo", '{"waiting": 0, "running": 0}'] }]
        fleet = { kind = "processes", command = ["sh", "-c", "mkdir died && exit 1; while [ -e done ]; do sleep 1; done"] }"#,
    )?;
    let mut daemon = Process::spawn(&mut site.headcount("run")?)?;
    daemon.wait_for_output("1 worker ended without being released")?;
    daemon.wait_until("a steady tick", |it| {
        it.output().rsplit("released").next().is_some_and(|it| it.contains("no change"))
    })?;
    assert_eq!((daemon.output().matches("resize from 0 to 1").count(), site.workers().len()), (2, 1));
    Ok(())
}

#[test]
fn two_queues_scale_two_process_types_of_one_heroku_app_by_their_ratios() -> Result<()> {
    let (broker, heroku) = (BROKER.blocking_read(), Fake::start(Heroku::new(&["fooworker", "mainworker"]))?);
    let pool = |queue: &str, process: &str, ratios: &str| {
        let (url, queues) = (heroku.url(), rabbit_queue(&broker, queue));
        format!(
            "[pools.{queue}]\nqueues = [{queues}]\nrule = {{ kind = \"ratios\", ratios = {ratios} }}\nmin = 0\n{QUICK}\n\
             fleet = {{ kind = \"heroku\", app = \"{APP}\", process = \"{process}\", api_key = \"env:HEROKU_API_KEY\", api_url = \"{url}\" }}\n"
        )
    };
    let pools = pool("foo", "fooworker", "{ 1 = 1 }") + &pool("bar", "mainworker", "{ 1 = 1, 10 = 2, 30 = 5 }");
    let site = Site::new(&format!("interval = \"200ms\"\n{pools}"))?;
    let mut queues =
        [Client::start("pika", &broker.amqp_url(), "foo")?, Client::start("pika", &broker.amqp_url(), "bar")?];
    let mut daemon = Process::spawn(&mut site.headcount("run --log trace")?)?;
    let mut reaches = |dynos: [u32; 2]| {
        let formation = || heroku.with(|heroku| [heroku.formation["fooworker"], heroku.formation["mainworker"]]);
        daemon.wait_until(&format!("the formation {dynos:?}"), |_| formation() == dynos)
    };
    for (queue, jobs, dynos) in [(1, 1, [0, 1]), (0, 50, [1, 1]), (1, 9, [1, 2]), (1, 20, [1, 5])] {
        queues[queue].order("send", jobs)?;
        reaches(dynos)?;
    }
    for (queue, jobs, dynos) in [(1, 30, [1, 0]), (0, 50, [0, 0])] {
        queues[queue].order("take", jobs)?;
        queues[queue].order("finish", 0)?;
        reaches(dynos)?;
    }
    assert!(daemon.terminate()?.success());
    let files = fs::read_dir(site.folder.path())?.flatten().filter_map(|file| fs::read(file.path()).ok());
    let written: String =
        files.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).chain([daemon.output()]).collect();
    assert!(!written.contains(API_KEY), "the key is in the log or the state");
    Ok(())
}
