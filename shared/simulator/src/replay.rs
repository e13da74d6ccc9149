//! Headcount as the world's scaler: the real `decide`, and its actions carried out.

use std::sync::Arc;

use headcount_core::spec::{Pool, PoolSettings};
use headcount_core::{Action, FleetId, Memory, Observation, Plan, Reason, Turn, Workers, decide};

use crate::clock::{Nanos, from_duration, seconds};
use crate::world::{self, ReplayError, Scaler, Setup, World};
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
    let mut runs = replay_pools(&[(trace, pool)], None, setup, watch)?;
    Ok(runs.remove(0))
}

/// Replays each pool's trace side by side, with one budget of workers between them. There is one run for each pool.
///
/// The traces all begin together, at the first one's time, and the pools tick at the first one's interval.
pub fn replay_budget(pools: &[(&Trace, &Pool)], budget: Workers, setup: &Setup) -> Result<Vec<Run>, ReplayError> {
    replay_pools(pools, Some(budget), setup, &mut |_| {})
}

fn replay_pools(
    loads: &[(&Trace, &Pool)],
    budget: Option<Workers>,
    setup: &Setup,
    watch: &mut dyn FnMut(Decision),
) -> Result<Vec<Run>, ReplayError> {
    let Some((first, _)) = loads.first() else { return Ok(Vec::new()) };
    let pools: Vec<Pool> = loads.iter().map(|(_, pool)| with_open_node_groups(pool)).collect();
    let worlds = loads.iter().zip(&pools).map(|((trace, _), pool)| World::new(trace, pool, setup, first.start()));
    let worlds = worlds.collect::<Result<_, _>>()?;
    let memories = vec![Memory::default(); pools.len()];
    let reasons = vec![Vec::new(); pools.len()];
    world::run(worlds, &mut Headcount { pools: &pools, budget, memories, reasons, watch })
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
    pools: &'a [Pool],
    budget: Option<Workers>,
    /// By pool.
    memories: Vec<Memory>,
    reasons: Vec<Vec<Reason>>,
    watch: &'a mut dyn FnMut(Decision),
}

impl Headcount<'_> {
    /// Returns whether a drain was asked for.
    fn decide_and_act(&mut self, worlds: &mut [World]) -> bool {
        let now = worlds[0].timestamp();
        let seen = self.pools.iter().zip(worlds.iter_mut().map(World::observe));
        let turns =
            seen.zip(self.memories.drain(..)).map(|((pool, observation), memory)| Turn { pool, observation, memory });
        let plans = decide(turns.collect(), self.budget, &[], now);

        let mut has_asked = false;
        for (pool, (world, plan)) in worlds.iter_mut().zip(plans).enumerate() {
            let at_s = seconds(world.now());
            let jobs_done = world.jobs_done();
            (self.watch)(Decision { at_s, observation: world.observe(), plan: &plan, jobs_done });
            has_asked |=
                plan.actions().any(|action| matches!(action, Action::Drain { swap, .. } if swap.from.is_none()));
            world.act(plan.actions_for(FleetId::FIRST));
            self.memories.push(plan.memory);
            self.reasons[pool] = plan.reasons;
        }
        has_asked
    }
}

impl Scaler for Headcount<'_> {
    fn interval(&self) -> Nanos {
        from_duration(self.pools[0].interval)
    }

    fn tick(&mut self, worlds: &mut [World]) {
        // The engine ticks again within seconds of asking for a drain. Here the handshake takes no time.
        if self.decide_and_act(worlds) {
            self.decide_and_act(worlds);
        }
    }

    fn explain(&self, pool: usize) -> String {
        self.reasons[pool].iter().map(Reason::to_string).collect::<Vec<_>>().join("; ")
    }
}
