//! The one decision, for all the pools of a budget at once.

use jiff::Timestamp;

use super::memory::Memory;
use super::plan::Plan;
use super::pool::Deciding;
use crate::allocate::{Bid, share_out};
use crate::model::spec::Pool;
use crate::model::{Observation, Workers};

/// One pool's part in a decision.
pub struct Turn<'a> {
    pub pool: &'a Pool,
    /// It must have one entry in `queues` for each of the pool's queues.
    pub observation: &'a Observation,
    pub memory: Memory,
}

/// Decides what to do with pools that share a budget, or that have none. There is one plan for each turn.
///
/// It does no I/O, reads no clock and cannot fail: what is unknown is a reason to hold. `absent` are the budget's pools
/// that cannot be steered in this tick, and so are taken to be at their max.
pub fn decide(turns: Vec<Turn>, budget: Option<Workers>, absent: &[&Pool], now: Timestamp) -> Vec<Plan> {
    let begin = |Turn { pool, observation, memory }| Deciding::begin(pool, observation, memory, now);
    let pools: Vec<Deciding> = turns.into_iter().map(begin).collect();
    let Some(budget) = budget else { return pools.into_iter().map(|pool| pool.finish(None)).collect() };

    let absent_bids = absent.iter().map(|pool| Bid::unknown(pool, pool.max));
    let bids: Vec<Bid> = pools.iter().map(Deciding::bid).chain(absent_bids).collect();
    let shares = share_out(budget, &bids);
    pools.into_iter().zip(shares).map(|(pool, share)| pool.finish(Some(share))).collect()
}

/// [`decide`] for one pool with no budget.
pub fn decide_alone(pool: &Pool, observation: &Observation, memory: Memory, now: Timestamp) -> Plan {
    Deciding::begin(pool, observation, memory, now).finish(None)
}
