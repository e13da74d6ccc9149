//! Stock Sidekiq, Celery and RQ workers, with no agent.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use headcount_config::StateLocation;
use headcount_engine::{Framework, Process};
use headcount_runtime::{Config, Context, LocalSecrets};
use headcount_testbed::{PATIENCE, Run, Signal, wait_for, wait_until};
use headcount_tests::frameworks::{App, Broker, ScaleIn, Stock, side_by_side};
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::site::{Ended, says};

const CELERY_WORKER: &str = "celery -A celery_app worker -c 1";

#[test]
fn the_fleet_shrinks_under_a_trickle_while_a_long_job_runs_once() -> Result<()> {
    let scale_in = ScaleIn { from: 3, to: 2, long_job: Duration::ZERO, interval: "1s", idle_time: "1s" };
    let stocks = [Stock::Sidekiq, Stock::CeleryOnRedis, Stock::CeleryOnRabbitMq, Stock::Rq];
    side_by_side(&stocks, |stock| {
        let mut app = App::start(stock)?;
        let result = scale_in.run(&mut app)?;
        says(&result.daemon_log, &["drain"]);
        let log = app.workers_log();
        ensure!(!["ERROR", "Traceback", "cold shut"].iter().any(|word| log.contains(word)), "{log}");
        Ok(())
    })
    .map(drop)
}

/// A fleet of two, of which one has been told to stop and has not been released.
fn with_one_stopped(stock: Stock) -> Result<App> {
    let app = App::start(stock)?;
    let tick_until = |states: [&str; 2]| {
        wait_until(&format!("workers that are {states:?}"), || {
            let _ = app.headcount("run --once").and_then(|mut tick| tick.read());
            worker_states(&app).is_ok_and(|seen| seen == states)
        })
    };
    app.configure("1s", "min = 2\nmax = 2\nidle_time = '1s'")?;
    tick_until(["idle", "idle"])?;
    app.configure("1s", "min = 1\nmax = 2\nidle_time = '1s'")?;
    tick_until(["draining", "idle"])?;
    let remote = Remote::of(&app)?;
    remote.until("a process to stop", |all| all.iter().any(is_stopped))?;
    Ok(app)
}

fn worker_states(app: &App) -> Result<Vec<String>> {
    let status: Value = serde_json::from_str(&app.headcount("status --json")?.read()?)?;
    let workers = status[0]["workers"].as_array().with_context(|| format!("no workers in {status}"))?;
    let mut states: Vec<String> = workers.iter().filter_map(|it| it["state"].as_str()).map(str::to_owned).collect();
    states.sort();
    Ok(states)
}

#[test]
fn a_stopped_process_is_not_left_quiet_when_jobs_come() -> Result<()> {
    side_by_side(&[Stock::Sidekiq, Stock::CeleryOnRedis], |stock| {
        let mut app = with_one_stopped(stock)?;
        for index in 0..12 {
            app.send_held(&format!("job-{index}"))?;
        }
        app.wait_for_start("job-0")?;
        let mut daemon = app.start_daemon()?;
        daemon.wait_until("two jobs to run at once", |_| app.started().len() == 2)?;
        Remote::of(&app)?.until("none to be stopped", |all| all.len() == 2 && !all.iter().any(is_stopped))?;
        Ok(())
    })
    .map(drop)
}

#[test]
fn uninstall_leaves_no_process_quiet() -> Result<()> {
    side_by_side(&[Stock::Sidekiq, Stock::CeleryOnRedis], |stock| {
        let app = with_one_stopped(stock)?;
        Ended::of(&mut app.headcount("uninstall")?)?.expect(0, &["handed back"]);
        // Sidekiq's exits, and nothing here starts it again.
        let left = if stock == Stock::Sidekiq { 1 } else { 2 };
        Remote::of(&app)?.until("none to be stopped", |all| all.len() == left && !all.iter().any(is_stopped))?;
        Ok(())
    })
    .map(drop)
}

/// The framework, as the engine calls it.
struct Remote {
    framework: Arc<dyn Framework>,
    runtime: Runtime,
}

impl Remote {
    fn of(app: &App) -> Result<Self> {
        let config = Config::parse(&std::fs::read_to_string(app.config_file())?)?;
        let context = Context::new(Arc::new(LocalSecrets), &StateLocation::File("/dev/null/state".into()));
        let runtime = Runtime::new()?;
        let queue = runtime.block_on(config.backends["jobs"].queues[0].connect(&context))?;
        Ok(Self { framework: queue.framework().context("the queue has no framework")?, runtime })
    }

    fn until(&self, what: &str, is_so: impl Fn(&[Process]) -> bool) -> Result<Vec<Process>> {
        let mut last = None;
        let found = wait_for(what, PATIENCE, || {
            let roster = last.insert(self.runtime.block_on(self.framework.roster(&["default"])));
            roster.clone().ok().map(|roster| roster.processes).filter(|processes| is_so(processes))
        });
        found.with_context(|| format!("the last roster: {last:?}"))
    }

    /// Waits until there is one process, and this is true of it.
    fn one(&self, what: &str, is_so: impl Fn(&Process) -> bool) -> Result<Process> {
        Ok(self.until(what, |all| matches!(all, [only] if is_so(only)))?.remove(0))
    }

    fn stop(&self, process: &Process) -> Result<()> {
        Ok(self.runtime.block_on(self.framework.stop(process))?)
    }
}

fn is_stopped(process: &Process) -> bool {
    process.activity.as_ref().is_some_and(|activity| activity.is_stopped)
}

fn is_heard(process: &Process) -> bool {
    process.activity.is_some()
}

fn configured(stock: Stock) -> Result<(App, Remote)> {
    let app = App::start(stock)?;
    app.configure("1s", "")?;
    let remote = Remote::of(&app)?;
    Ok((app, remote))
}

fn redis(app: &App, line: &str) -> Result<String> {
    let Broker::Redis(redis) = &app.broker else { anyhow::bail!("the broker is not Redis") };
    redis.cli().args(line.split(' ')).read()
}

#[test]
fn celery_counts_countdowns_that_are_soon_due_and_can_be_resumed() -> Result<()> {
    side_by_side(&[Stock::CeleryOnRedis, Stock::CeleryOnRabbitMq], |stock| {
        let (mut app, remote) = configured(stock)?;
        remote.until("an empty roster", <[Process]>::is_empty)?;
        let worker = app.start_worker(&format!("{CELERY_WORKER} -n w1@there -Q celery,mail"))?;
        app.send("far 3600")?;
        app.send("soon 110")?;
        app.send_held("now")?;
        app.wait_for_start("now")?;
        let node = remote.one("the node", is_heard)?;
        assert_eq!((&*node.id, &*node.host, node.pid), ("w1@there", "there", Some(worker.id())));
        assert_eq!(node.queues, ["celery", "mail"]);

        remote.stop(&node)?;
        remote.stop(&node)?;
        let activity = remote.one("it to stop", is_stopped)?.activity.unwrap_or_default();
        assert_eq!((activity.slots, activity.running, activity.reserved, activity.job_starts.len()), (1, 1, 1, 1));
        app.let_end("now")?;
        app.send("next")?;
        remote.one("its task to end", |it| it.activity.as_ref().is_some_and(|it| it.finished == Some(1)))?;
        if stock == Stock::CeleryOnRedis {
            ensure!(!worker.output().contains("ERROR"), "{}", worker.output());
            assert_eq!(redis(&app, "KEYS *headcount*")?.trim(), "");
            redis(&app, "CLIENT KILL TYPE pubsub")?;
            assert!(is_stopped(&remote.one("it to reconnect", is_heard)?), "a reconnection has undone the stop");
        }
        assert!(!app.started().contains(&"next".to_owned()));

        remote.runtime.block_on(remote.framework.resume(&node, &node.queues))?;
        app.wait_for_start("next")?;
        assert_eq!(remote.one("the node", is_heard)?.queues, node.queues);
        Ok(())
    })
    .map(drop)
}

#[test]
fn a_celery_node_that_cannot_answer_is_unheard_and_a_dead_one_is_gone() -> Result<()> {
    let (mut app, remote) = configured(Stock::CeleryOnRedis)?;
    let mut worker = app.start_worker(&format!("{CELERY_WORKER} --pool solo"))?;
    remote.one("the node", is_heard)?;
    app.send_held("long")?;
    app.wait_for_start("long")?;
    assert_eq!(remote.one("it to fall silent", |it| !is_heard(it))?.pid, Some(worker.id()));

    worker.signal(Signal::SIGKILL)?;
    remote.until("it to go", <[Process]>::is_empty)?;
    says(&redis(&app, "SMEMBERS _kombu.binding.celery.pidbox")?, &["celery@"]);
    Ok(())
}

#[test]
fn check_compares_the_pool_with_its_processes() -> Result<()> {
    let (app, remote) = configured(Stock::CeleryOnRedis)?;
    app.configure("1s", "slots = 3")?;
    app.headcount("run --once")?.read()?;
    let _namesakes = [app.start_worker(CELERY_WORKER)?, app.start_worker(CELERY_WORKER)?];
    let stands_for_both = |process: &Process| process.host.starts_with("celery@");
    remote.until("all three", |all| all.len() == 2 && all.iter().all(is_heard) && all.iter().any(stands_for_both))?;
    let sayings = [
        "slots is 3, but the processes of worker jobs-",
        "match no worker of its fleet: celery@",
        "several Celery nodes are called",
        "prefetches 4 tasks",
    ];
    let checked = Ended::of(&mut app.headcount("check")?)?;
    checked.expect(1, &sayings);
    assert!(!checked.out.contains("acknowledges a task before"), "{}", checked.out);
    Ok(())
}

#[test]
fn an_rq_worker_that_is_stopped_again_keeps_its_job() -> Result<()> {
    let (mut app, remote) = configured(Stock::Rq)?;
    let mut worker = app.start_worker(Stock::Rq.worker_line())?;
    app.send_held("long")?;
    app.wait_for_start("long")?;
    let process = remote.one("its job", |it| it.activity.as_ref().is_some_and(|it| it.job_starts.len() == 1))?;
    remote.stop(&process)?;
    remote.stop(&process)?;
    remote.one("it to stop", is_stopped)?;
    // RQ itself ignores a second signal within a second of the first.
    std::thread::sleep(Duration::from_millis(1500));
    remote.stop(&process)?;

    app.let_end("long")?;
    assert!(worker.wait()?.success());
    assert_eq!(app.ended(), ["long"]);
    assert_eq!(worker.output().matches("Received shutdown command").count(), 1);
    remote.until("it to go", <[Process]>::is_empty).map(drop)
}

#[test]
fn sidekiq_8_is_read_and_a_record_is_stale_by_its_ttl() -> Result<()> {
    let (app, remote) = configured(Stock::Sidekiq)?;
    let info = r#"{"hostname":"web","pid":7,"capsules":{"default":{"weights":{"default":0}}}}"#;
    redis(&app, "SADD processes web:7:a killed:1:b")?;
    redis(&app, &format!("HSET web:7:a info {info} concurrency 5 busy 2 quiet false beat 1"))?;
    redis(&app, "EXPIRE web:7:a 600")?;
    redis(&app, "SET stat:processed 9")?;
    let finished = |queue| remote.runtime.block_on(remote.framework.roster(&[queue])).map(|roster| roster.finished);
    assert_eq!((finished("default")?, finished("mail")?), (Some(9), None));
    let process = remote.one("the process", is_heard)?;
    let activity = process.activity.clone().unwrap_or_default();
    assert_eq!((&*process.host, process.pid, activity.slots, activity.running), ("web", Some(7), 5, 2));

    remote.stop(&process)?;
    remote.stop(&process)?;
    assert_eq!(redis(&app, "LRANGE web:7:a-signals 0 -1")?, "TSTP\n");
    redis(&app, "EXPIRE web:7:a 39")?;
    remote.one("its record to be stale", |it| !is_heard(it)).map(drop)
}
