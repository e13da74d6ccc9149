//! A person's resizes, and the narrow excuse that they give.
//!
//! Nothing can exclude a person's change between our reading and our write. So a call of ours that was sent before we
//! could know of one may break the limit that the person moved toward, in that pool alone.

use std::time::Duration;

use tokio::time::Instant;

/// A tick that had read the fleet before the change has made its last call this long after another has stored it.
const RACE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Operations(Vec<Operation>);

struct Operation {
    from: u32,
    to: u32,
    recorded_at: Option<Instant>,
}

impl Operations {
    pub fn add(&mut self, from: u32, to: u32) {
        self.0.push(Operation { from, to, recorded_at: None });
    }

    /// A tick has read the size `seen` and stored it. The fleet's size is now `desired`.
    pub fn record(&mut self, seen: Option<u32>, desired: u32) {
        if seen == Some(desired) || seen == self.0.last().map(|operation| operation.to) {
            for operation in &mut self.0 {
                operation.recorded_at.get_or_insert(Instant::now());
            }
        }
    }

    /// The workers that people added, unknown to a call that was sent then.
    pub fn added(&self, sent: Instant) -> u32 {
        self.racing(sent).map(|operation| operation.to.saturating_sub(operation.from)).sum()
    }

    /// The workers that people took away, likewise.
    pub fn removed(&self, sent: Instant) -> u32 {
        self.racing(sent).map(|operation| operation.from.saturating_sub(operation.to)).sum()
    }

    fn racing(&self, sent: Instant) -> impl Iterator<Item = &Operation> {
        self.0.iter().filter(move |operation| operation.recorded_at.is_none_or(|at| sent < at + RACE))
    }
}
