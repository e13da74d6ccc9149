//! The limit on open files. An agent that reached it could not renew its messages.

use anyhow::{Result, ensure};
use headcount_agent_loop::jobs::MAX_POLL_WIDTH;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::sqs::MAX_CONCURRENT_CALLS;

/// The agent's own: its state, locks, signals and the like.
const OWN_FILES: u64 = 48;

/// Raises the limit as far as this many slots need, and no further, as jobs inherit it.
pub fn allow_files_for(slots: u32, queues: usize) -> Result<()> {
    let inputs = u64::from(slots);
    let polls = inputs.min(inputs / 10 + queues as u64 * u64::from(MAX_POLL_WIDTH)) + queues as u64;
    let calls = inputs.min(MAX_CONCURRENT_CALLS as u64);
    let needed = OWN_FILES + inputs + polls + calls;
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    ensure!(
        needed <= hard,
        "--slots {slots} needs {needed} open files, and the limit is {hard}; \
         lower --slots, or raise `ulimit -Hn` (LimitNOFILE under systemd)"
    );
    if soft < needed {
        setrlimit(Resource::RLIMIT_NOFILE, needed, hard)?;
    }
    Ok(())
}
