//! The signals that stop the agent gracefully.

use std::io;

use futures::future::select_all;
use nix::sys::signal::Signal;
use procfs_core::FromRead;
use procfs_core::process::Stat;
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
    let hangup = 1 << (Signal::SIGHUP as u32 - 1);
    Stat::from_file("/proc/self/stat").is_ok_and(|stat| stat.sigignore & hangup != 0)
}
