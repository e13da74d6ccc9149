//! When each group of pools ticks.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use headcount_core::Failure;
use headcount_engine::{Engine, Group, PoolBook, PoolReport};
use jiff::Timestamp;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::board::Board;

/// Bounds the memory and the connections of a daemon with thousands of pools.
pub(super) const GROUPS_AT_ONCE: usize = 200;
/// A tick that takes longer gives up its turn and goes on, so that pools with a dead server do not hold up the rest.
const TURN: Duration = Duration::from_secs(2);
const HANDSHAKE_INTERVAL: Duration = Duration::from_secs(2);
/// A timer that fires this little before the wall clock's mark has not missed it.
const EARLY: Duration = Duration::from_millis(5);

pub(super) struct Schedule {
    pub engine: Arc<Engine>,
    pub interval: Duration,
    pub board: Arc<Board>,
    pub turns: Semaphore,
    pub stop: CancellationToken,
}

impl Schedule {
    /// Ticks the group with this index now, and then until stopped. A tick that has begun is finished.
    pub async fn run(self: Arc<Self>, group: usize) {
        let group = &self.engine.groups()[group];
        while let Some(turn) = self.stop.run_until_cancelled(self.turns.acquire()).await {
            let started = Instant::now();
            // Boxed, so that a group that is waiting holds none of a tick's memory.
            let mut tick = Box::pin(AssertUnwindSafe(self.tick(group)).catch_unwind());
            let in_turn = timeout(TURN, &mut tick).await;
            drop(turn);
            let handshaking = match in_turn {
                Ok(ticked) => ticked,
                Err(_) => (&mut tick).await,
            };
            drop(tick);
            let handshaking = handshaking.unwrap_or_else(|_| {
                self.report_panic(group, started.elapsed());
                false
            });
            let interval = if handshaking { self.interval.min(HANDSHAKE_INTERVAL) } else { self.interval };
            self.stop.run_until_cancelled(sleep(until_next(Timestamp::now(), started.elapsed(), interval))).await;
        }
    }

    /// An embedding program's own back end may panic. That ends one tick, not the pool's schedule.
    fn report_panic(&self, group: &Group, took: Duration) {
        for connected in &group.pools {
            let errors = vec![Failure::uncertain("a back end panicked")];
            let report = PoolReport { pool: connected.pool.name.clone(), decision: None, errors };
            tracing::error!(pool = report.pool, "{report}");
            self.board.post(&report, None, took);
        }
    }

    /// Returns whether a handshake is under way.
    async fn tick(&self, group: &Group) -> bool {
        let started = Instant::now();
        let reports = self.engine.tick_group(group).await;
        let handshaking = reports.iter().any(PoolReport::is_handshaking);
        for (report, connected) in reports.into_iter().zip(&group.pools) {
            // Another replica had the lease. Its decision is shown here too, so that both serve the same figures.
            let mut theirs = None;
            if report.decision.is_none() && !report.failed() {
                let stored = PoolBook::new(self.engine.store(), &connected.pool).read().await;
                theirs = stored.ok().and_then(|stored| stored.state.last);
            }
            self.board.post(&report, theirs.as_ref(), started.elapsed());
        }
        handshaking
    }
}

/// The time to the wall clock's next multiple of `interval`. Groups that wake together share their reads of Auto
/// Scaling, and replicas that wake together leave the tick to one of them.
fn until_next(now: Timestamp, tick_took: Duration, interval: Duration) -> Duration {
    let past_mark = now.as_nanosecond().rem_euclid(interval.as_nanos() as i128);
    let left = interval - Duration::from_nanos(past_mark as u64);
    if tick_took + left < EARLY { left + interval } else { left }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_fall_on_the_wall_clock_marks() {
        let ms = Duration::from_millis;
        for (case, now, took, wait) in [
            ("a quick tick", 1_000_020, 20, 9_980),
            ("a tick that overran skips the mark that it missed", 1_012_000, 12_000, 8_000),
            ("a tick that ends just before a mark keeps it", 1_009_998, 9_998, 2),
            ("a timer that fired early does not tick twice", 1_009_999, 1, 10_001),
        ] {
            let now = Timestamp::from_millisecond(now).unwrap();
            assert_eq!(until_next(now, ms(took), ms(10_000)), ms(wait), "{case}");
        }
    }
}
