//! What the operating system says of a process.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::{fs, process};

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

/// The kernel counts CPU time in these.
pub const TICKS_A_SECOND: f64 = 100.0;

/// A process's line in /proc, from its third field on. The second is its name, which may hold anything.
struct Stat(Vec<String>);

impl Stat {
    const STATE: usize = 3;
    const GROUP: usize = 5;
    /// Its own time and that of the children that it has waited for.
    const CPU_TIMES: [usize; 4] = [14, 15, 16, 17];
    const STARTED: usize = 22;
    /// The signals that it blocks, ignores and catches.
    const SIGNAL_SETS: [usize; 3] = [32, 33, 34];

    fn of(pid: impl std::fmt::Display) -> io::Result<Option<Self>> {
        match fs::read(format!("/proc/{pid}/stat")) {
            Ok(line) => {
                let fields = line.rsplit(|&byte| byte == b')').next().unwrap_or_default();
                Ok(Some(Self(String::from_utf8_lossy(fields).split_whitespace().map(str::to_owned).collect())))
            }
            Err(error) if error.kind() == ErrorKind::NotFound || error.raw_os_error() == Some(Errno::ESRCH as i32) => {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    fn field(&self, number: usize) -> &str {
        self.0.get(number - Self::STATE).map_or("", String::as_str)
    }

    fn number(&self, number: usize) -> u64 {
        self.field(number).parse().unwrap_or(0)
    }
}

/// What tells the process that has this id from any other that has had it or will. `None` if none is running.
pub fn birthmark(pid: u32) -> io::Result<Option<String>> {
    if !cfg!(target_os = "linux") {
        let mut ps = process::Command::new("ps");
        let said =
            ps.args(["-o", "state=,lstart=", "-p", &pid.to_string()]).env("TZ", "UTC").env("LC_ALL", "C").output()?;
        let said = String::from_utf8_lossy(&said.stdout);
        let running = said.trim().split_once(' ').filter(|(state, _)| !state.starts_with('Z'));
        return Ok(running.map(|(_, started)| started.trim().to_owned()));
    }
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    let running = Stat::of(pid)?.filter(|stat| !matches!(stat.field(Stat::STATE), "Z" | "X"));
    Ok(running.map(|stat| format!("{} {}", boot.trim(), stat.field(Stat::STARTED))))
}

/// Asks the leader of a process group to stop.
///
/// A leader that handles the signal gets it alone, as its children may be running its job. One that does not is a
/// wrapper, such as a shell script, which would die and leave the real worker behind; then the whole group gets it.
pub fn ask_to_stop(pid: u32, signal: Signal) -> io::Result<()> {
    let bit = 1 << (signal as u32 - 1);
    let is_wrapper =
        Stat::of(pid)?.is_some_and(|stat| Stat::SIGNAL_SETS.iter().all(|&set| stat.number(set) & bit == 0));
    let leader = Pid::from_raw(i32::try_from(pid).ok().filter(|&pid| pid > 1).ok_or(ErrorKind::InvalidData)?);
    match if is_wrapper { killpg(leader, signal) } else { kill(leader, signal) } {
        Ok(()) | Err(Errno::ESRCH) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// The CPU time used so far by each process group. Empty where there is no /proc.
pub fn ticks_by_group() -> HashMap<u64, u64> {
    let mut ticks = HashMap::new();
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
    for stat in pids.filter_map(|pid| Stat::of(pid).ok()?) {
        *ticks.entry(stat.number(Stat::GROUP)).or_default() +=
            Stat::CPU_TIMES.iter().map(|&it| stat.number(it)).sum::<u64>();
    }
    ticks
}
