//! Mistakes on the command line.

use anyhow::Result;
use headcount_testbed::{Process, Run};

use crate::rig::Rig;

#[test]
fn a_mistake_is_named_and_touches_nothing() -> Result<()> {
    let rig = Rig::new()?;
    rig.home.write("precious", "data")?;
    rig.install("lost", "#!/no/such/shell\n")?;
    rig.install("lost-env", "#!/usr/bin/env no-such-python\n")?;
    rig.install("windows", "#!/bin/sh\r\ntrue\r\n")?;
    rig.install("bare", "echo hello\n")?;
    for (line, complaint) in [
        ("run --queue jobs -- ./lost", "names \"/no/such/shell\""),
        ("run --queue jobs -- ./lost-env", "names \"no-such-python\""),
        ("run --queue jobs -- ./bare", "has no #! line"),
        ("guard -- ./windows", "Unix line endings"),
        ("run --queue jobs", "<COMMAND>"),
        ("run --queue jobs -- no-such-program", "\"no-such-program\" is no program"),
        ("run --queue jobs -- ./precious", "\"./precious\" is no program"),
        ("run --queue ftp://jobs -- true", "give its URL, ARN or name"),
        ("run --queue jobs --queue jobs -- true", "twice"),
        ("run --queue jobs --slots 0 -- true", "1..=10000"),
        ("run --queue jobs --job-timeout 30 -- true", "with its unit"),
        ("run --queue jobs --retire-after 5m -- true", "--pool"),
        ("run --queue jobs --pool p -- true", "--state"),
        ("run --queue jobs --pool p --state s3://x -- true", "dynamodb://TABLE"),
        ("guard", "--lock"),
        ("guard --start true", "--stop"),
        ("guard --lock gate -- true", "cannot be used with"),
        ("guard --lock precious", "holds other data"),
        ("guard --signal KILL -- true", "give TERM"),
    ] {
        let mut agent = Process::spawn(rig.agent()?.args(line.split(' ')))?;
        assert_eq!(agent.wait()?.code(), Some(2), "{line}");
        assert!(agent.output().contains(complaint), "{line}: {}", agent.output());
    }
    assert_eq!((rig.proxy.calls().len(), rig.read("precious").as_str()), (0, "data"));
    Ok(())
}

#[test]
fn a_missing_queue_or_identity_is_a_failure_that_names_its_fix() -> Result<()> {
    let rig = Rig::new()?;
    for (options, complaint) in [(&[][..], "check the name"), (&["--pool", "p", "--state", "s"], "give --worker-id")] {
        let mut agent = rig.run("no-such-queue", options, "true")?;
        assert_eq!(agent.wait()?.code(), Some(1));
        assert!(agent.output().contains(complaint), "{}", agent.output());
    }
    Ok(())
}

#[test]
fn a_password_in_the_wrong_place_is_not_echoed() -> Result<()> {
    let rig = Rig::new()?;
    for (line, complaint) in [
        ("run|--queue|sqs://KEY:hunter2@|--|true", "--queue"),
        ("run|--queue|https://KEY:hunter2@127.0.0.1/1/jobs|--|true", "--queue"),
        ("guard|--queue|amqp://me:hunter2@127.0.0.1/jobs|--|true", "--queue"),
        ("guard|--pool|p|--state|redis://:hunter2@127.0.0.1|--|true", "--state"),
        ("guard|--pool|p|--state=dynamodb://KEY:hunter2@table|--|true", "--state"),
        ("guard|--pool|p|--state|host=db password=hunter2|--|true", "--state"),
        ("run|--queue|jobs|--|psql --password hunter2", "\"psql...\" is no program"),
        ("guard|--|PASSWORD=hunter2|worker", "\"PASSWORD...\" is no program"),
        ("ask|--lock|gate|--|job hunter2", "\"job...\" is no program"),
        ("run|--queue|jobs|psql --password hunter2", "psql..."),
        ("run|--queue|jobs|--password=hunter2|--|true", "--password"),
    ] {
        let mut agent = Process::spawn(rig.agent()?.args(line.split('|')))?;
        assert_eq!(agent.wait()?.code(), Some(2), "{line}");
        assert!(agent.output().contains(complaint) && !agent.output().contains("hunter2"), "{}", agent.output());
    }
    let help = rig.agent()?.env("HEADCOUNT_STATE", "redis://:hunter2@127.0.0.1").args(["run", "--help"]).read()?;
    assert!(help.contains("HEADCOUNT_STATE") && !help.contains("hunter2"));
    Ok(())
}
