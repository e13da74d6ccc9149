//! Nothing that a test starts outlives it.

use std::process::Command;

use anyhow::Result;
use headcount_testbed::{Process, Run, SafeEnv, Scratch, Signal, binary, free_port, is_listening, wait_until};

/// A shell whose own child listens on `port`.
fn family(port: u16) -> Result<Process> {
    let script = format!("python3 -m http.server --bind 127.0.0.1 {port} & wait");
    let scratch = std::env::temp_dir();
    let mut process = Process::spawn(Command::new("sh").args(["-c", &script]).current_dir(scratch))?;
    process.wait_for_port(port)?;
    Ok(process)
}

#[test]
fn dropping_a_process_ends_its_children() -> Result<()> {
    let port = free_port()?;
    drop(family(port)?);
    wait_until("the grandchild to end", || !is_listening(port))
}

/// Runs a copy of itself as the victim.
#[test]
fn a_test_that_is_killed_leaves_nothing() -> Result<()> {
    if let Ok(port) = std::env::var("VICTIM_PORT") {
        let mut server = family(port.parse()?)?;
        println!("serving");
        return server.wait().map(drop);
    }
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let (port, temporary) = (free_port()?, Scratch::new()?);
        let mut victim = Process::spawn(
            Command::new(std::env::current_exe()?)
                .args(["--nocapture", "a_test_that_is_killed_leaves_nothing"])
                .env("VICTIM_PORT", port.to_string())
                .env("TMPDIR", temporary.path()),
        )?;
        let files = || temporary.path().read_dir().map_or(0, Iterator::count);
        victim.wait_for_output("serving")?;
        assert!(files() > 0);
        victim.signal(signal)?;
        wait_until("its server and files to go", || !is_listening(port) && files() == 0)?;
    }
    Ok(())
}

#[test]
fn a_server_that_dies_fails_at_once_with_its_output() -> Result<()> {
    let mut server = Process::spawn(Command::new("sh").args(["-c", "echo no licence >&2"]))?;
    let error = server.wait_for_port(free_port()?).unwrap_err().to_string();
    assert!(error.contains("it ended") && error.contains("no licence"), "{error}");
    Ok(())
}

#[test]
fn the_safe_environment_replaces_real_credentials() -> Result<()> {
    let seen = Command::new("env").env("AWS_ACCESS_KEY_ID", "real").safe_env("http://127.0.0.1:1").read()?;
    assert!(seen.contains("AWS_ACCESS_KEY_ID=test\n") && seen.contains("AWS_ENDPOINT_URL=http://127.0.0.1:1\n"));
    Ok(())
}

#[test]
fn a_missing_binary_names_the_command_that_builds_it() {
    assert!(binary("absent").unwrap_err().to_string().contains("cargo build --workspace --bin absent"));
}
