//! The scaler or the publisher, as `FUNCTION` says, on a clock that each event sets `clock_ahead_s` seconds ahead.
//!
//! It is for tests that cannot wait for the time to pass. The functions that are deployed have no such thing.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use anyhow::{Result, anyhow};
use headcount_stack::{publisher, scaler, serve};
use jiff::{SignedDuration, Timestamp};

static AHEAD_S: AtomicI64 = AtomicI64::new(0);

fn now() -> Timestamp {
    Timestamp::now() + SignedDuration::from_secs(AHEAD_S.load(Relaxed))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let is_publisher = std::env::var("FUNCTION")? == "publisher";
    let served = serve(now, async |stack, invocation| {
        AHEAD_S.store(invocation.event["clock_ahead_s"].as_i64().unwrap_or(0), Relaxed);
        if is_publisher { publisher::run(stack, invocation).await } else { scaler::run(stack, invocation).await }
    });
    served.await.map_err(|error| anyhow!(error))
}
