//! Pauses that grow with each failure in a row.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

const MIN_BACKOFF: Duration = Duration::from_millis(250);

/// Retries for ever. The jitter keeps a fleet that failed together from retrying together.
pub fn jittered(longest: Duration) -> ExponentialBuilder {
    // Jitter may double a pause.
    let longest = longest / 2;
    ExponentialBuilder::new().with_min_delay(MIN_BACKOFF).with_max_delay(longest).with_jitter().without_max_times()
}

/// The same pauses, for a loop that does other work in between.
pub(crate) struct Backoff {
    policy: ExponentialBuilder,
    pauses: ExponentialBackoff,
}

impl Backoff {
    pub fn new(longest: Duration, seed: u64) -> Self {
        let policy = jittered(longest).with_jitter_seed(seed);
        Self { policy, pauses: policy.build() }
    }

    pub fn next_pause(&mut self) -> Duration {
        self.pauses.next().unwrap_or(MIN_BACKOFF)
    }

    pub fn reset(&mut self) {
        self.pauses = self.policy.build();
    }
}
