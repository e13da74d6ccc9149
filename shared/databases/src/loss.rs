//! Notices a state that has been emptied while in use, as by FLUSHALL or a restart of a Redis that saves nothing.
//!
//! To a database an emptied state looks like a new one. So the first write leaves a mark, and every read brings it along.

use std::time::Duration;

use headcount_protocol::{Failure, SETTLE_TIME};
use headcount_store::{Format, Item, Update};
use jiff::Timestamp;
use tokio::time::Instant;

pub(crate) const MARK_KEY: &str = "store";
const FORMAT: Format = Format::state(1);
const CREATED: &str = "created";
const STEERED: &str = "steered";
/// From a scaler's first write to the end of its first tick, by when it has published its pools' terms.
const FIRST_TICK: Duration = Duration::from_secs(30);

/// Who uses the store, which decides what an empty one means.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The daemon or a command. It does not go on after a loss, which would forget pauses and what there is to undo.
    Scaler,
    /// It goes on reporting, so that a scaler that starts afresh sees its jobs.
    Agent,
}

pub(crate) struct Watch {
    role: Role,
    /// The mark's `created` field, as last read.
    created: Option<String>,
    /// When the read that showed this mark came back.
    seen_at: Instant,
    lost_at: Option<Instant>,
    steered_since: Option<Instant>,
}

impl Watch {
    pub fn new(role: Role) -> Self {
        Self { role, created: None, seen_at: Instant::now(), lost_at: None, steered_since: None }
    }

    /// Takes in the mark from a read that began at `began`. Fails if nothing more may be read or written.
    pub fn saw(&mut self, mark: &Item, began: Instant) -> Result<(), Failure> {
        FORMAT.version_of(mark)?;
        let now = Instant::now();
        let created = mark.get(CREATED);
        // Reads overlap, and one that was overtaken may be from before the mark was made.
        let is_overtaken = self.created.is_some() && began < self.seen_at;
        if created != self.created.as_ref() && !is_overtaken {
            if self.created.is_some() {
                self.lost_at = Some(now);
            }
            self.created = created.cloned();
            self.seen_at = now;
            self.steered_since = None;
        }
        if mark.contains_key(STEERED) {
            self.steered_since.get_or_insert(now);
        }
        match (self.role, self.lost_at) {
            (Role::Scaler, Some(_)) => Err(Failure::missing("was emptied or replaced while in use").with_fix(
                "restore it if you can, and restart the daemon, which otherwise starts with no pause and nothing to undo",
            )),
            _ => Ok(()),
        }
    }

    /// What must be written to the mark before any other item is.
    pub fn marking(&self, mark: &Item) -> Option<Update> {
        if !mark.contains_key(CREATED) {
            return Some(FORMAT.update().expect::<Timestamp>(CREATED, None).set(CREATED, Some(&Timestamp::now())));
        }
        (self.role == Role::Scaler && !mark.contains_key(STEERED)).then(|| FORMAT.update().set(STEERED, Some(&true)))
    }

    /// A drain that was lost may have been committed. So an agent is told nothing new until no terminate call can land.
    pub fn check_settled(&self) -> Result<(), Failure> {
        if self.lost_at.is_some_and(|at| at.elapsed() < SETTLE_TIME) {
            return Err(Failure::uncertain("was emptied while in use, so the last drain and grant stand for now"));
        }
        Ok(())
    }

    /// An agent whose pool has no terms works unrestricted. It must not conclude that from an empty or a wrong database.
    pub fn check_absent_terms(&self) -> Result<(), Failure> {
        if self.role == Role::Agent && self.steered_since.is_none_or(|since| since.elapsed() < FIRST_TICK) {
            let failure = Failure::not_yet("has no terms for this pool yet");
            return Err(failure.with_fix("start the scaler, or give it and this agent the same state and pool"));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mark(fields: &[(&str, &str)]) -> Item {
        fields.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn an_agent_believes_a_new_state_only_once_old_calls_have_landed_and_a_scaler_has_ticked() {
        let mut watch = Watch::new(Role::Agent);
        watch.saw(&mark(&[(CREATED, "1"), (STEERED, "true")]), Instant::now()).unwrap();
        watch.check_settled().unwrap();
        watch.saw(&mark(&[(CREATED, "2")]), Instant::now()).unwrap();
        watch.check_settled().unwrap_err();
        tokio::time::sleep(SETTLE_TIME).await;
        watch.check_settled().unwrap();

        watch.check_absent_terms().unwrap_err();
        watch.saw(&mark(&[(CREATED, "2"), (STEERED, "true")]), Instant::now()).unwrap();
        watch.check_absent_terms().unwrap_err();
        tokio::time::sleep(FIRST_TICK).await;
        watch.check_absent_terms().unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn a_read_from_before_the_first_write_is_no_loss() {
        let mut watch = Watch::new(Role::Scaler);
        let early = Instant::now();
        tokio::time::sleep(Duration::from_millis(1)).await;
        watch.saw(&mark(&[(CREATED, "1")]), early).unwrap();
        watch.saw(&Item::new(), early).unwrap();
        watch.saw(&Item::new(), Instant::now()).unwrap_err();
    }
}
