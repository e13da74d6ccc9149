//! Headcount as the world's scaler: the real `decide`, and its actions carried out.

use std::mem;
use std::sync::Arc;

use headcount_core::spec::{Pool, PoolSettings};
use headcount_core::{Action, Memory, Observation, Plan, Reason, decide};

use crate::clock::{Nanos, from_duration, seconds};
use crate::world::{ReplayError, Scaler, Setup, World};
use crate::{Run, Trace};

/// One call of `decide`, before its actions are taken.
#[derive(Debug, Clone, Copy)]
pub struct Decision<'a> {
    pub at_s: f64,
    pub observation: &'a Observation,
    pub plan: &'a Plan,
    pub jobs_done: usize,
}

/// Replays the trace for the pool. The same input always gives the same run.
///
/// The pool's `workers` setting says whether there are agents. Without them `decide` sees the queue's counts, late
/// per-minute rates and the list of workers.
pub fn replay(trace: &Trace, pool: &Pool, setup: &Setup) -> Result<Run, ReplayError> {
    replay_watched(trace, pool, setup, &mut |_| {})
}

/// [`replay`], showing every decision to `watch`.
pub fn replay_watched(
    trace: &Trace,
    pool: &Pool,
    setup: &Setup,
    watch: &mut dyn FnMut(Decision),
) -> Result<Run, ReplayError> {
    let pool = &with_open_node_groups(pool);
    World::new(trace, pool, setup)?.run(&mut Headcount { pool, memory: Memory::default(), reasons: Vec::new(), watch })
}

/// Simulated workers have no names, tags or types to be selected by, so each is in every group that is enabled.
fn with_open_node_groups(pool: &Pool) -> Pool {
    let open = |pool: &mut PoolSettings| {
        let profiles = pool.lanes.iter_mut().filter_map(|lane| lane.profile.as_mut());
        for group in profiles.filter_map(|profile| Arc::make_mut(profile).group.as_mut()) {
            group.include = None;
            group.exclude = None;
        }
    };
    pool.edited(open).expect("no check asks for a selector")
}

struct Headcount<'a> {
    pool: &'a Pool,
    memory: Memory,
    reasons: Vec<Reason>,
    watch: &'a mut dyn FnMut(Decision),
}

impl Headcount<'_> {
    /// Returns whether a drain was asked for.
    fn decide_and_act(&mut self, world: &mut World) -> bool {
        let (at_s, now, jobs_done) = (seconds(world.now()), world.timestamp(), world.jobs_done());
        let observation = world.observe();
        let plan = decide(self.pool, observation, mem::take(&mut self.memory), now);
        (self.watch)(Decision { at_s, observation, plan: &plan, jobs_done });
        let asked =
            plan.actions.iter().any(|action| matches!(action, Action::Drain { swap, .. } if swap.from.is_none()));
        world.act(plan.actions);
        (self.memory, self.reasons) = (plan.memory, plan.reasons);
        asked
    }
}

impl Scaler for Headcount<'_> {
    fn interval(&self) -> Nanos {
        from_duration(self.pool.interval)
    }

    fn tick(&mut self, world: &mut World) {
        // The engine ticks again within seconds of asking for a drain. Here the handshake takes no time.
        if self.decide_and_act(world) {
            self.decide_and_act(world);
        }
    }

    fn explain(&self) -> String {
        self.reasons.iter().map(Reason::to_string).collect::<Vec<_>>().join("; ")
    }
}
