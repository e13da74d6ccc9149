//! `headcount run`, for as long as it lives.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;
use std::time::Duration;

use anyhow::Result;
use headcount_testbed::{Process, Signal, wait_until};
use nix::fcntl::{FcntlArg, fcntl};

use crate::site::{Daemon, Site, pool, says};

const OFTEN: &str = "interval = '100ms'\n";

#[test]
fn it_follows_the_queue_rides_out_an_outage_and_stops_cleanly() -> Result<()> {
    let site = Site::new(&format!("{OFTEN}{}", pool("jobs", "")))?;
    site.set("jobs", 30, 0)?;
    let mut daemon = site.daemon()?;
    site.wait_for_size("jobs", 3)?;
    daemon.wait_for_ticks("jobs", 2)?;
    assert_eq!((daemon.metric("jobs_waiting", "jobs"), daemon.metric("workers", "jobs")), (Some(30.0), Some(3.0)));
    says(&daemon.get("/health"), &["200 OK", r#""status":"ok""#]);

    site.write("jobs.queue", "not counts")?;
    daemon.wait_for_ticks("jobs", 2)?;
    assert_eq!(daemon.metric("jobs_waiting", "jobs"), None, "unknown is neither zero nor the old count");
    assert_eq!((daemon.metric("failing", "jobs"), site.size("jobs")), (Some(1.0), Some(3)));
    says(&daemon.get("/health"), &["200 OK", r#""status":"degraded""#, r#""failing":["jobs"]"#]);

    site.set_waiting("jobs", 70)?;
    site.wait_for_size("jobs", 7)?;
    assert_eq!(daemon.process.terminate()?.code(), Some(0));
    // A lease left behind would make this tick a skipped one.
    site.set_waiting("jobs", 90)?;
    says(&site.out("run --once")?, &["resize from 7 to 9"]);
    Ok(())
}

#[test]
fn a_reload_takes_a_good_file_and_refuses_a_bad_one() -> Result<()> {
    let site = Site::new(&format!("{OFTEN}{}{}", pool("jobs", "max = 2"), pool("old", "")))?;
    site.set("jobs", 100, 0)?;
    site.set("old", 0, 0)?;
    let mut daemon = site.daemon()?;
    site.wait_for_size("jobs", 2)?;

    for (file, why) in [
        ("[pools.jobs".to_owned(), "line 1"),
        (String::new(), "has no pools"),
        (format!("state = 'other'\n{}", pool("jobs", "")), "state has changed"),
    ] {
        site.write("headcount.toml", file)?;
        daemon.process.signal(Signal::SIGHUP)?;
        daemon.process.wait_for_output(why)?;
        daemon.wait_for_ticks("old", 2)?;
        says(&daemon.get("/metrics"), &["headcount_reload_failed 1"]);
        assert_eq!(site.size("jobs"), Some(2));
    }

    site.write("headcount.toml", format!("{OFTEN}{}", pool("jobs", "max = 6")))?;
    daemon.process.signal(Signal::SIGHUP)?;
    site.wait_for_size("jobs", 6)?;
    daemon.process.wait_for_output("the fleet command old has been handed back")?;
    assert_eq!(daemon.metric("ticks_total", "old"), None);
    says(&daemon.get("/metrics"), &["headcount_reload_failed 0"]);
    Ok(())
}

#[test]
fn two_replicas_make_each_change_once_and_either_carries_on() -> Result<()> {
    let rule = "rule = { kind = 'steps', steps = { 1 = 2 }, cooldown = '1h' }";
    let site = Site::new(&format!("{OFTEN}{}{}", pool("steps", rule), pool("jobs", "")))?;
    site.set("steps", 0, 0)?;
    site.set("jobs", 0, 0)?;
    let mut replicas = [site.daemon()?, site.daemon()?];
    site.set_waiting("steps", 5)?;
    site.wait_for_size("steps", 2)?;
    for replica in &replicas {
        replica.wait_for_ticks("steps", 10)?;
        wait_until("both to serve the same figures", || replica.metric("workers", "steps") == Some(2.0))?;
    }
    assert_eq!(site.read("steps.calls"), "2\n");

    replicas[0].process.terminate()?;
    site.set_waiting("jobs", 40)?;
    site.wait_for_size("jobs", 4)
}

#[test]
fn only_a_port_that_was_asked_for_must_be_free() -> Result<()> {
    let site = Site::new(&pool("jobs", ""))?;
    site.set("jobs", 10, 0)?;
    let taken = TcpListener::bind("127.0.0.1:0")?;
    site.run(&format!("run --listen {}", taken.local_addr()?))?.expect(1, &["set listen to a free address"]);
    assert_eq!(site.size("jobs"), Some(0));

    let [first, second] = [Daemon::start(&mut site.command("run")?)?, Daemon::start(&mut site.command("run")?)?];
    assert_ne!(first.address, second.address);
    for daemon in [first, second] {
        assert!(daemon.address.starts_with("127.0.0.1:"));
        says(&daemon.get("/health"), &["200 OK"]);
    }
    Ok(())
}

#[test]
fn json_logs_are_one_object_a_line() -> Result<()> {
    let site = Site::new(&pool("jobs", ""))?;
    site.set("jobs", 10, 0)?;
    let mut daemon = Process::spawn(&mut site.command("run --json --listen 127.0.0.1:0")?)?;
    daemon.wait_for_output("resize from 0 to 1")?;
    daemon.terminate()?;
    let lines = daemon.output().lines().map(serde_json::from_str).collect::<Result<Vec<serde_json::Value>, _>>()?;
    assert!(lines.iter().any(|line| line["pool"] == "jobs" && line["waiting"] == 10 && line["wanted"] == 1));
    Ok(())
}

#[test]
fn with_a_full_pipe_for_a_log_it_scales_and_obeys_sigterm() -> Result<()> {
    let site = Site::new(&format!("{OFTEN}{}", pool("jobs", "")))?;
    site.set("jobs", 30, 0)?;
    let (_unread, mut pipe) = std::io::pipe()?;
    pipe.write_all(&vec![b'.'; fcntl(&pipe, FcntlArg::F_GETPIPE_SZ)? as usize])?;
    let mut command = site.command("run --listen 127.0.0.1:0")?;
    let mut daemon = Process::spawn_as_is(command.stdin(Stdio::null()).stdout(pipe.try_clone()?).stderr(pipe))?;
    site.wait_for_size("jobs", 3)?;
    site.set_waiting("jobs", 70)?;
    site.wait_for_size("jobs", 7)?;
    assert_eq!(daemon.terminate()?.code(), Some(0));
    Ok(())
}

#[test]
fn idle_connections_are_capped_and_time_out_and_keep_no_health_check_out() -> Result<()> {
    let site = Site::new(&pool("jobs", ""))?;
    site.set("jobs", 0, 0)?;
    let daemon = site.daemon()?;
    let mut idle = (0..300).map(|_| TcpStream::connect(&daemon.address)).collect::<Result<Vec<_>, _>>()?;
    says(&daemon.get("/health"), &["200 OK"]);
    let files = std::fs::read_dir(format!("/proc/{}/fd", daemon.process.id()))?.count();
    assert!(files < 100, "{files} open files");
    let mut newest = idle.remove(299);
    newest.set_read_timeout(Some(Duration::from_secs(60)))?;
    assert_eq!(newest.read(&mut [0])?, 0);
    Ok(())
}

#[test]
fn a_state_file_that_is_lost_stops_the_pools_and_everything_says_so_until_a_restart() -> Result<()> {
    for (harm, loss, stays_paused) in [
        ("rm headcount.state", "was deleted", false),
        ("rm headcount.state*", "was deleted", false),
        (": > headcount.state", "was emptied", false),
        ("cp headcount.state copy; mv copy headcount.state", "was replaced", false),
        ("mv headcount.state moved", "was deleted", true),
    ] {
        let site = Site::new(&format!("{OFTEN}{}", pool("jobs", "")))?;
        site.set("jobs", 30, 0)?;
        let mut daemon = site.daemon()?;
        site.wait_for_size("jobs", 3)?;
        site.out("pause")?;
        site.set_waiting("jobs", 90)?;
        let shell = |script| std::process::Command::new("sh").args(["-c", script]).current_dir(site.path("")).status();
        assert!(shell(harm)?.success());
        daemon.process.wait_for_output(loss)?;
        daemon.process.signal(Signal::SIGHUP)?;
        daemon.process.wait_for_output("reloaded")?;
        daemon.wait_for_ticks("jobs", 2)?;
        says(&daemon.get("/health"), &["degraded", loss]);
        for command in ["status", "pause", "check"] {
            site.run(command)?.expect(1, &["under the daemon"]);
        }
        assert_eq!(site.size("jobs"), Some(3), "{harm}");

        daemon.process.terminate()?;
        if stays_paused {
            assert!(shell("mv moved headcount.state")?.success());
        }
        site.out("run --once")?;
        assert_eq!(site.size("jobs"), Some(if stays_paused { 3 } else { 9 }), "{harm}");
    }
    Ok(())
}
