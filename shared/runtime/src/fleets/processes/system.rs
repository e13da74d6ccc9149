//! What the operating system says of a process.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};
use std::{fs, process, thread};

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use procfs_core::FromRead;
use procfs_core::process::Stat;

/// The kernel counts CPU time in these.
pub const TICKS_PER_SECOND: f64 = 100.0;
/// Signals 1 to 31, but for SIGKILL and SIGSTOP.
const ALL_BLOCKABLE: u64 = 0x7ffb_feff;
const FORK_TIMEOUT: Duration = Duration::from_millis(500);

/// `None` if the process is gone, or there is no /proc.
fn stat(pid: u32) -> io::Result<Option<Stat>> {
    match fs::read(format!("/proc/{pid}/stat")) {
        Ok(line) => Stat::from_read(&line[..]).map(Some).map_err(io::Error::other),
        Err(error) if error.kind() == ErrorKind::NotFound || error.raw_os_error() == Some(Errno::ESRCH as i32) => {
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

/// Tells the process that has this id from any other that has had it or will. `None` if none is running.
pub fn start_time(pid: u32) -> io::Result<Option<String>> {
    if !cfg!(target_os = "linux") {
        return start_time_from_ps(pid);
    }
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    let running = stat(pid)?.filter(|stat| !matches!(stat.state, 'Z' | 'X'));
    Ok(running.map(|stat| format!("{} {}", boot.trim(), stat.starttime)))
}

fn start_time_from_ps(pid: u32) -> io::Result<Option<String>> {
    let mut ps = process::Command::new("ps");
    ps.args(["-o", "state=,lstart=", "-p", &pid.to_string()]).env("TZ", "UTC").env("LC_ALL", "C");
    let output = ps.output()?.stdout;
    let line = String::from_utf8_lossy(&output);
    let running = line.trim().split_once(' ').filter(|(state, _)| !state.starts_with('Z'));
    Ok(running.map(|(_, started)| started.trim().to_owned()))
}

/// Asks the leader of a process group to stop.
///
/// A leader that handles the signal gets it alone, as its children may be running its job. One that does not is a
/// wrapper, such as a shell script, which would die and leave the real worker behind; then the whole group gets it.
pub fn ask_to_stop(pid: u32, signal: Signal) -> io::Result<()> {
    let bit = 1 << (signal as u32 - 1);
    let is_wrapper =
        stat_between_forks(pid)?.is_some_and(|stat| (stat.blocked | stat.sigignore | stat.sigcatch) & bit == 0);
    let leader = Pid::from_raw(i32::try_from(pid).ok().filter(|&pid| pid > 1).ok_or(ErrorKind::InvalidData)?);
    let sent = if is_wrapper { killpg(leader, signal) } else { kill(leader, signal) };
    match sent {
        Ok(()) | Err(Errno::ESRCH) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// A shell blocks every signal while it starts a child, and would then pass for a process that handles them.
fn stat_between_forks(pid: u32) -> io::Result<Option<Stat>> {
    let deadline = Instant::now() + FORK_TIMEOUT;
    loop {
        match stat(pid)? {
            Some(stat) if stat.blocked == ALL_BLOCKABLE && Instant::now() < deadline => {
                thread::sleep(FORK_TIMEOUT / 50)
            }
            stat => return Ok(stat),
        }
    }
}

/// The CPU time used so far by each process group, with its ended children's. Empty where there is no /proc.
pub fn ticks_by_group() -> HashMap<u32, u64> {
    let mut ticks = HashMap::new();
    for stat in all_processes() {
        let used = (stat.utime + stat.stime).saturating_add_signed(stat.cutime + stat.cstime);
        *ticks.entry(stat.pgrp.cast_unsigned()).or_default() += used;
    }
    ticks
}

/// The processes of each process group. Empty where there is no /proc.
pub fn pids_by_group() -> HashMap<u32, Vec<u32>> {
    let mut pids = HashMap::<u32, Vec<u32>>::new();
    for stat in all_processes() {
        pids.entry(stat.pgrp.cast_unsigned()).or_default().push(stat.pid.cast_unsigned());
    }
    pids
}

fn all_processes() -> impl Iterator<Item = Stat> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter_map(|pid| stat(pid).ok()?)
}

pub fn host_name() -> Option<String> {
    nix::unistd::gethostname().ok()?.into_string().ok()
}
