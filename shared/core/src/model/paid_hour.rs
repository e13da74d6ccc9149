//! The part of each paid hour in which a worker may be released.

use std::time::Duration;

use jiff::Timestamp;

use super::clock::NEAR;
use super::time::since;

const HOUR_S: u64 = 3600;
/// The time to leave between asking for a drain and the window's end.
const HANDSHAKE_S: u64 = 20;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Window {
    opens_s: u64,
    closes_s: u64,
}

pub(crate) enum Position {
    Inside { minute: u32 },
    Outside { opens_in: Duration },
}

impl Window {
    pub const MINUTE_55: Self = Self { opens_s: 55 * 60, closes_s: 59 * 60 };

    /// Every second that a paid worker stays may save a launch, so this window is as late as the ticks allow.
    pub fn latest(interval: Duration) -> Self {
        let closes_s = HOUR_S - 10;
        let length_s = HANDSHAKE_S + (2 * interval.as_secs()).max(90);
        Self { opens_s: closes_s.saturating_sub(length_s), closes_s }
    }

    /// The part of it that leaves time for a handshake.
    pub fn before_handshake(self) -> Self {
        Self { closes_s: self.closes_s - HANDSHAKE_S, ..self }
    }

    #[inline]
    pub fn position(self, launched: Timestamp, now: Timestamp) -> Position {
        // A launch far in our future means a wrong clock. The hours are then counted back from it, so that one ends.
        let ahead = since(now, launched);
        let age_s = if ahead > NEAR { HOUR_S - ahead.as_secs() % HOUR_S } else { since(launched, now).as_secs() };
        let second = age_s % HOUR_S;
        if (self.opens_s..self.closes_s).contains(&second) {
            Position::Inside { minute: second as u32 / 60 }
        } else {
            Position::Outside { opens_in: Duration::from_secs((self.opens_s + HOUR_S - second) % HOUR_S) }
        }
    }

    /// Whether the window closed after `from`, and no later than `to`.
    pub fn closed_between(self, launched: Timestamp, from: Timestamp, to: Timestamp) -> bool {
        let closings = |at| (since(launched, at).as_secs() + HOUR_S - self.closes_s) / HOUR_S;
        closings(to) > closings(from)
    }
}
