//! Waiting on a condition rather than for a time.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

/// How long to wait for something that should happen: long enough for a heavily loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(240);

/// Polls until `probe` gives a value. Fails after `limit`, with "timed out waiting for {what}".
pub fn wait_for<T>(what: &str, limit: Duration, mut probe: impl FnMut() -> Option<T>) -> Result<T> {
    let started = Instant::now();
    loop {
        if let Some(value) = probe() {
            return Ok(value);
        }
        ensure!(started.elapsed() < limit, "timed out after {limit:?} waiting for {what}");
        std::thread::sleep((started.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(250)));
    }
}

/// Polls until `condition` holds, for at most [`PATIENCE`].
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) -> Result<()> {
    wait_for(what, PATIENCE, || condition().then_some(()))
}
