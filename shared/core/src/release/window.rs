//! The part of each paid hour in which a worker may be released.

use std::time::Duration;

use jiff::Timestamp;

use crate::liveness::NEAR;
use crate::spec::{Pool, Release, Rule};
use crate::time::since;
use crate::{Billing, Worker};

const HOUR_S: u64 = 3600;
/// The time to leave between asking for a drain and the window's end.
const HANDSHAKE_S: u64 = 20;

/// In seconds into the hour.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Window {
    opens: u64,
    closes: u64,
}

/// `None` if the worker may go at any time.
#[inline]
pub(super) fn of(pool: &Pool, worker: &Worker) -> Option<Window> {
    match pool.release {
        Release::WhenIdle => None,
        Release::Auto if worker.billing == Billing::PerSecond => None,
        _ if matches!(pool.rule, Rule::WaitTarget(_)) => Some(Window::latest(pool)),
        _ => Some(Window { opens: 55 * 60, closes: 59 * 60 }),
    }
}

impl Window {
    /// Every second that a paid worker stays may save a launch, so this window is as late as the ticks allow.
    pub fn latest(pool: &Pool) -> Self {
        let closes = HOUR_S - 10;
        Self { opens: (closes - HANDSHAKE_S).saturating_sub((2 * pool.interval.as_secs()).max(90)), closes }
    }

    /// The minute of the hour, or else the time until the window opens.
    #[inline]
    pub fn check(self, launched: Timestamp, now: Timestamp, needs_handshake: bool) -> Result<u32, Duration> {
        // A launch far in our future means a wrong clock. The hours are then counted back from it, so that one ends.
        let ahead = since(now, launched);
        let age_s = if ahead > NEAR { HOUR_S - ahead.as_secs() % HOUR_S } else { since(launched, now).as_secs() };
        let second = age_s % HOUR_S;
        let closes = if needs_handshake { self.closes - HANDSHAKE_S } else { self.closes };
        match (self.opens..closes).contains(&second) {
            true => Ok(second as u32 / 60),
            false => Err(Duration::from_secs((self.opens + HOUR_S - second) % HOUR_S)),
        }
    }

    /// Whether the window closed after `from`, and no later than `to`.
    pub fn closed_between(self, launched: Timestamp, from: Timestamp, to: Timestamp) -> bool {
        let closings = |at| (since(launched, at).as_secs() + HOUR_S - self.closes) / HOUR_S;
        closings(to) > closings(from)
    }
}
