//! What holds for every command: exit codes, `--json`, and pipes.

use std::process::Stdio;

use anyhow::Result;
use headcount_core::spec::WorkerMode;
use headcount_testbed::Process;

use crate::site::{Ended, Site, pool, says};

#[test]
fn one_tick_scales_and_prints_its_reason() -> Result<()> {
    let site = Site::new(&pool("jobs", ""))?;
    site.set("jobs", 50, 0)?;
    says(&site.out("run --once")?, &["jobs: resize from 0 to 5", "50 jobs waiting"]);
    assert_eq!(site.size("jobs"), Some(5));
    assert_eq!(site.json("run --once")?[0]["decision"]["summary"]["wanted"], 5);
    Ok(())
}

#[test]
fn one_broken_pool_fails_the_tick_but_not_the_others() -> Result<()> {
    let site = Site::new(&(pool("broken", "") + &pool("jobs", "")))?;
    site.set("jobs", 50, 0)?;
    site.write("broken.size", "3")?;
    site.run("run --once")?.expect(1, &["queue broken cannot be read"]);
    assert_eq!((site.size("broken"), site.size("jobs")), (Some(3), Some(5)));
    Ok(())
}

#[test]
fn commands_that_only_look_leave_nothing_behind() -> Result<()> {
    let site = Site::new(&pool("jobs", ""))?;
    site.set("jobs", 50, 0)?;
    let before = site.files()?;
    for (line, saying) in [
        ("run --once --dry-run", "would resize from 0 to 5"),
        ("check", "0 errors"),
        ("status", "a tick now: would resize from 0 to 5"),
        ("schedule", "no profiles"),
        ("resume", "was not paused"),
    ] {
        site.run(line)?.expect(0, &[saying]);
        assert_eq!(site.files()?, before, "{line}");
    }
    Ok(())
}

#[test]
fn a_bad_configuration_exits_2_and_changes_nothing() -> Result<()> {
    let site = Site::new(&(pool("good", "") + &pool("jobs", "max = 4").replace("min = 0", "min = 8")))?;
    site.set("good", 50, 0)?;
    let before = site.files()?;
    for line in
        ["run", "run --once", "check", "status", "explain good", "pause good", "schedule", "record good", "uninstall"]
    {
        site.run(line)?.expect(2, &["headcount.toml: pool \"jobs\": min (8) exceeds max (4); lower min or raise max"]);
        site.run(&format!("{line} --config absent.toml"))?.expect(2, &["cannot read absent.toml", "headcount init"]);
    }
    assert_eq!(site.files()?, before);
    Ok(())
}

#[test]
fn no_command_guesses_what_the_workers_are() -> Result<()> {
    let site = Site::new(&pool("jobs", "").replace("workers = 'unknown'", ""))?;
    site.set("jobs", 50, 0)?;
    let before = site.files()?;
    let choices = WorkerMode::CHOICES.map(|(_, meaning)| meaning);
    let commands =
        "run,run --once,check,check --offline,status,explain,pause,resume,schedule,record,uninstall,simulate";
    for command in commands.split(',') {
        site.run(&format!("{command} --config headcount.toml"))?.expect(2, &choices);
    }
    site.run("init --yes --queue jobs --group jobs --config new.toml")?.expect(2, &choices);
    site.run("init --config new.toml")?.expect(2, &choices);
    assert_eq!(site.files()?, before);

    let schema = site.json("schema")?;
    let pool = &schema["$defs"]["Pool"];
    assert!(pool["properties"]["workers"]["default"].is_null(), "{pool}");
    Ok(())
}

#[test]
fn bad_usage_exits_2_and_names_the_fix() -> Result<()> {
    let site = Site::new(&(pool("a", "max = 5") + &pool("b", "")))?;
    site.write("empty.toml", "")?;
    site.write(
        "custom.toml",
        "[pools.a]\nqueues = [{ kind = 'custom', name = 'q' }]\nfleet = { kind = 'custom', name = 'f' }\nworkers = 'unknown'",
    )?;
    for (line, saying) in [
        ("status c", "has no pool \"c\"; name one of: a, b"),
        ("pause", "has several pools; name one of: a, b"),
        ("pause a --size 6", "--size (6) exceeds the max of pool \"a\" (5)"),
        ("pause a --until 2001-01-01T00:00Z", "which has passed"),
        ("explain a --at 2999-01-01T00:00Z", "is in the future"),
        ("status --stack s --config headcount.toml", "give one"),
        ("record a", "is not in SQS"),
        ("record --queue q --last 16d", "use 1m to 15d"),
        ("run --config empty.toml", "has no pools"),
        ("schedule --config empty.toml", "has no pools and no profiles"),
        ("run --once --config custom.toml", "there is no custom queue \"q\""),
    ] {
        site.run(line)?.expect(2, &[saying]);
    }
    assert!(!site.path("headcount.state").exists());
    Ok(())
}

#[test]
fn relative_paths_start_at_the_files_folder() -> Result<()> {
    let (site, elsewhere) = (Site::new(&pool("jobs", ""))?, Site::new("")?);
    site.set("jobs", 50, 0)?;
    Ended::of(elsewhere.command("run --once --config")?.arg(site.path("headcount.toml")))?.expect(0, &["resize"]);
    assert_eq!(elsewhere.files()?, Vec::<String>::new());
    says(&site.out("explain")?, &["resize from 0 to 5"]);
    Ok(())
}

#[test]
fn a_closed_pipe_is_no_panic_and_keeps_the_exit_code() -> Result<()> {
    let site = Site::new(&pool("jobs", ""))?;
    site.write("jobs.size", "0")?;
    for (line, code) in [
        ("schema", 0),
        ("completions bash", 0),
        ("schedule", 0),
        ("status --watch", 0),
        ("check", 1),
        ("run --once", 1),
        ("explain x", 2),
    ] {
        let (reader, writer) = std::io::pipe()?;
        drop(reader);
        let mut command = site.command(line)?;
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
        assert_eq!(Process::spawn_as_is(&mut command)?.wait()?.code(), Some(code), "{line}");
    }
    Ok(())
}

#[test]
fn completions_are_valid_and_know_the_commands() -> Result<()> {
    let site = Site::new("")?;
    site.write("headcount.bash", site.out("completions bash")?)?;
    let script = ". ./headcount.bash; COMP_WORDS=(headcount exp); COMP_CWORD=1; _headcount headcount exp headcount; echo $COMPREPLY";
    Ended::of(std::process::Command::new("bash").args(["-c", script]).current_dir(site.path("")))?
        .expect(0, &["explain"]);
    Ok(())
}
