//! The signals that stop the agent gracefully.

use std::io;

use futures::future::select_all;
use nix::sys::signal::Signal;
use tokio::signal::unix::{SignalKind, signal};

/// Listens from now on. The future ends at the first of them.
pub fn told_to_stop() -> io::Result<impl Future<Output = ()>> {
    let mut signals = vec![signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
    if !is_under_nohup() {
        signals.push(signal(SignalKind::hangup())?);
    }
    Ok(async move {
        select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    })
}

/// Whether the agent was started with SIGHUP ignored, so as to outlive its terminal. Only Linux says.
fn is_under_nohup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.is_some_and(|set| set & (1 << (Signal::SIGHUP as u32 - 1)) != 0)
}
