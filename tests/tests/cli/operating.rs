//! What an on-call engineer does: `pause`, `resume`, `status` and `explain`.

use anyhow::Result;
use headcount_testbed::{Process, binary, wait_until};

use crate::site::{Site, pool, says};

#[test]
fn a_floor_applies_from_zero_while_the_queue_cannot_be_read() -> Result<()> {
    let site = Site::new(&(pool("floored", "unreadable_floor = 1") + &pool("bare", "")))?;
    site.write("floored.size", "0")?;
    site.write("bare.size", "0")?;
    site.run("run --once")?.expect(1, &["unreadable_floor raises 0 to 1 worker"]);
    assert_eq!((site.size("floored"), site.size("bare")), (Some(1), Some(0)));
    site.run("status bare")?.expect(1, &["FAILING", "? waiting", "queue bare cannot be read"]);
    Ok(())
}

#[test]
fn a_paused_pool_is_not_written_to() -> Result<()> {
    let site = Site::new(&format!("interval = '100ms'\n{}", pool("jobs", "")))?;
    site.set("jobs", 30, 0)?;
    let daemon = site.daemon()?;
    site.wait_for_size("jobs", 3)?;
    says(&site.out("pause jobs")?, &["jobs: paused until `headcount resume`"]);
    site.set("jobs", 90, 0)?;
    daemon.wait_for_ticks("jobs", 5)?;
    assert_eq!((site.read("jobs.calls").as_str(), daemon.metric("paused", "jobs")), ("3\n", Some(1.0)));
    says(&site.out("status")?, &["PAUSED", "paused until it is resumed"]);
    says(&site.out("resume jobs")?, &["jobs: resumed"]);
    site.wait_for_size("jobs", 9)
}

#[test]
fn pause_returns_only_once_the_tick_in_progress_has_ended() -> Result<()> {
    let slow = "['sh', '-c', 'touch reading; until [ -e go ]; do sleep 0.05; done; cat jobs.queue']";
    let site = Site::new(&pool("jobs", "").replace("['cat', 'jobs.queue']", slow))?;
    site.set("jobs", 30, 0)?;
    let _tick = Process::spawn(&mut site.command("run --once")?)?;
    wait_until("the tick to begin", || site.path("reading").exists())?;
    let mut pause = Process::spawn(&mut site.command("pause")?)?;
    pause.wait_for_output("waiting for the tick in progress")?;
    assert!(pause.is_running());
    site.write("go", "")?;
    assert!(pause.wait()?.success());
    assert_eq!(site.size("jobs"), Some(3));
    Ok(())
}

#[test]
fn a_pause_holds_a_size_and_ends_by_itself() -> Result<()> {
    let site = Site::new(&pool("jobs", ""))?;
    site.set("jobs", 90, 0)?;
    site.run("pause --size 2 --for 1h")?.expect(0, &["paused at 2 workers until", "no recent tick"]);
    says(&site.out("run --once")?, &["the pause's fixed size caps 9 at 2 workers"]);
    assert_eq!(site.size("jobs"), Some(2));
    site.out("pause --all --for 1s")?;
    wait_until("the pause to end", || site.out("run --once").is_ok() && site.size("jobs") == Some(9))
}

#[test]
fn a_change_from_outside_is_reported() -> Result<()> {
    let site = Site::new(&pool("jobs", ""))?;
    site.set("jobs", 30, 0)?;
    site.out("run --once")?;
    site.set("jobs", 30, 0)?;
    let noticed = "something else changed the desired size from 3 to 0; pause the pool";
    says(&site.out("run --once")?, &[noticed]);
    says(&site.out("explain")?, &[noticed]);
    Ok(())
}

#[test]
fn explain_gives_the_decision_that_was_in_force() -> Result<()> {
    let site = Site::new(&pool("jobs", "max = 8"))?;
    site.set("jobs", 30, 0)?;
    site.run("explain")?.expect(1, &["no decision yet", "is `headcount run` running"]);
    site.out("run --once")?;
    let between = jiff::Timestamp::now();
    site.set_waiting("jobs", 500)?;
    site.out("run --once")?;

    let now = ["500 waiting", "asked for 50 workers", "the pool's max caps 50 at 8", "resize from 3 to 8", "Earlier"];
    says(&site.out("explain jobs")?, &now);
    let then = site.json(&format!("explain jobs --at {between}"))?;
    assert_eq!((&then["action"], &then["decision"]["summary"]["waiting"]), (&"resize from 0 to 3".into(), &30.into()));
    site.run("explain --at 2020-01-01T00:00Z")?.expect(1, &["kept for 14 days"]);
    Ok(())
}

#[test]
fn status_is_live_and_gives_many_pools_a_line_each() -> Result<()> {
    let names = ["a", "b", "c", "d", "e"];
    let site = Site::new(&names.map(|name| pool(name, "")).concat())?;
    names.iter().try_for_each(|name| site.set(name, 30, 0))?;
    site.out("run --once")?;
    site.set_waiting("e", 44)?;
    let table = site.out("status")?;
    assert_eq!(table.lines().count(), 6, "{table}");
    assert!(table.lines().last().is_some_and(|line| line.split_whitespace().take(2).eq(["e", "44"])), "{table}");
    let e = &site.json("status e")?[0];
    assert_eq!(
        (&e["queues"][0]["waiting"], &e["ticking"], &e["action"]),
        (&44.into(), &true.into(), &"resize from 0 to 3".into())
    );

    let mut watch = Process::spawn(&mut site.command("status a --watch --every 500ms")?)?;
    watch.wait_for_output("a: 30 waiting")?;
    site.set_waiting("a", 31)?;
    watch.wait_for_output("a: 31 waiting")
}

/// A pool of local workers with this command line, 30 waiting jobs in each of two queues, and a max of 2.
fn pool_of_agents(command: &str, more: &str) -> Result<Site> {
    let queue = |name| format!("{{ kind = 'command', name = '{name}', command = ['cat', 'jobs.queue'] }}");
    let site = Site::new(&format!(
        "interval = '200ms'\n[pools.jobs]\nqueues = [{}, {}]\nfleet = {{ kind = 'processes', command = {command} }}\n\
         workers = 'agent'\nmax = 2\n{more}",
        queue("mail"),
        queue("reports")
    ))?;
    site.set_waiting("jobs", 30)?;
    Ok(site)
}

/// Workers outlive the daemon, so each is run by a shell that stops it once the site's folder has gone.
fn until_the_site_goes(worker: &str) -> String {
    format!("['sh', '-c', 'RUNTIME_DIRECTORY=. {worker} & while [ -e headcount.toml ]; do sleep 0.2; done; kill $!']")
}

#[test]
fn status_gives_the_cause_when_a_guard_has_no_queue() -> Result<()> {
    let guard = format!("{} guard -- sleep 600", binary("headcount-agent")?.display());
    let site = pool_of_agents(&until_the_site_goes(&guard), "")?;
    let daemon = site.daemon()?;
    wait_until("the gauge", || daemon.metric("workers_not_working", "jobs") == Some(2.0))?;
    says(&site.out("status")?, &["WORKERS NOT WORKING", "Trouble", "the guard has no --queue"]);
    Ok(())
}

#[test]
fn workers_whose_agents_never_report_are_flagged() -> Result<()> {
    let site = pool_of_agents(&until_the_site_goes("sleep 600"), "boot_time = '1s'\nboot_deadline = '1s'")?;
    let daemon = site.daemon()?;
    wait_until("the gauge", || daemon.metric("workers_not_working", "jobs") >= Some(1.0))?;
    wait_until("the flag", || site.out("status").is_ok_and(|status| status.contains("WORKERS NOT WORKING")))
}
