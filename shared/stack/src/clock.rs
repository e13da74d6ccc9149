//! The functions' clock, which an event can move only when every AWS call goes to an emulator on this machine.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use headcount_engine::Clock;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use url::{Host, Url};

pub(crate) struct StackClock {
    movable: bool,
    ahead_s: AtomicI64,
}

impl StackClock {
    pub fn new(environment: impl IntoIterator<Item = (String, String)>) -> Self {
        let (mut emulated, mut escapes) = (false, false);
        for (name, value) in environment {
            emulated |= name == "AWS_ENDPOINT_URL";
            escapes |= name.starts_with("AWS_ENDPOINT_URL") && !is_loopback(&value);
            escapes |= name == "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS";
        }
        Self { movable: emulated && !escapes, ahead_s: AtomicI64::new(0) }
    }

    /// Runs `clock_ahead_s` seconds ahead for this event.
    pub fn follow(&self, event: &Value) {
        self.ahead_s.store(event["clock_ahead_s"].as_i64().filter(|_| self.movable).unwrap_or(0), Relaxed);
    }
}

impl Clock for StackClock {
    fn now(&self) -> Timestamp {
        let now = Timestamp::now();
        now.checked_add(SignedDuration::from_secs(self.ahead_s.load(Relaxed))).unwrap_or(now)
    }
}

fn is_loopback(address: &str) -> bool {
    Url::parse(address).is_ok_and(|url| match url.host() {
        Some(Host::Ipv4(ip)) => ip.is_loopback(),
        Some(Host::Ipv6(ip)) => ip.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_clock_moves_only_beside_an_emulator() {
        let local = ("AWS_ENDPOINT_URL", "http://127.0.0.1:5055");
        for (environment, moves) in [
            (vec![local], true),
            (vec![], false),
            (vec![("AWS_ENDPOINT_URL", "https://127.0.0.1.example.com")], false),
            (vec![("AWS_ENDPOINT_URL_SQS", local.1)], false),
            (vec![local, ("AWS_ENDPOINT_URL_AUTO_SCALING", "https://example.com")], false),
            (vec![local, ("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "true")], false),
        ] {
            let clock = StackClock::new(environment.iter().map(|(name, value)| (name.to_string(), value.to_string())));
            clock.follow(&serde_json::json!({ "clock_ahead_s": 3600 }));
            assert_eq!(clock.now().duration_since(Timestamp::now()).as_mins() > 30, moves, "{environment:?}");
        }
    }
}
