//! What the stage is given.

use jiff::Timestamp;

use crate::model::Observation;
use crate::model::spec::Pool;

/// One tick of one pool.
#[derive(Clone, Copy)]
pub(crate) struct Tick<'a> {
    pub pool: &'a Pool,
    pub observation: &'a Observation,
    pub now: Timestamp,
    pub last_tick: Option<Timestamp>,
}
