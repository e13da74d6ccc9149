//! A broker's running total, which may dip without having restarted.

use std::sync::Mutex;
use std::time::Duration;

use headcount_store::lock;
use tokio::time::Instant;

/// A total that has not come back within this time has begun anew.
const LONGEST_DIP: Duration = Duration::from_secs(60);

/// A sum over nodes dips while one is left out. Its return would read as a burst of jobs.
#[derive(Default)]
pub struct Counter(Mutex<Seen>);

#[derive(Default)]
struct Seen {
    highest: u64,
    lower_since: Option<Instant>,
}

impl Counter {
    /// The total, or `None` during what may be a dip.
    pub fn unless_dipping(&self, total: u64) -> Option<u64> {
        let mut seen = lock(&self.0);
        if total < seen.highest && seen.lower_since.get_or_insert_with(Instant::now).elapsed() < LONGEST_DIP {
            return None;
        }
        *seen = Seen { highest: total, lower_since: None };
        Some(total)
    }
}
