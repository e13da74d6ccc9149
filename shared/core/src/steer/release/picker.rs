//! Picks the workers that go: first those that must, then those to replace, then the surplus.

use std::time::Duration;

use super::candidate::{Candidate, Candidates, Rank};
use super::memory::ReleaseMemory;
use super::surplus::{Surplus, window_of};
use crate::model::paid_hour::Position;
use crate::model::time::since;
use crate::model::{Cause, Obstacle, Reason, Workers};
use crate::observe::{Facts, IdleProof, Status};
use crate::steer::steering::{Course, Steering};

/// A replacement takes one in this many of the fleet's workers at a time, or one worker.
const REPLACED_AT_ONCE: u32 = 10;

pub(super) struct Pick<'a> {
    pub candidate: Candidate<'a>,
    pub cause: Cause,
    /// The desired size falls with it.
    pub shrink: bool,
}

/// What the fleet has beyond what is to be kept, after the picks so far. Below zero, it has too little.
#[derive(Clone, Copy)]
pub(super) struct Spare {
    /// Booting workers count toward this.
    pub capacity: i64,
    ready: i64,
    /// Leaves out the ready workers that [`may_be_booting`].
    surely_up: i64,
    /// The desired size, and the live workers beyond it.
    size: Workers,
    above_size: Workers,
}

impl Spare {
    pub fn of(facts: &Facts, surplus: &Surplus) -> Self {
        let census = &facts.census;
        let beyond_keep = |workers: Workers| i64::from(workers.0) - i64::from(surplus.keep.0);
        Self {
            // Workers that the fleet has yet to launch may never come, so they free nobody.
            capacity: beyond_keep(census.capacity(surplus.size.min(census.live))),
            ready: beyond_keep(census.ready),
            surely_up: beyond_keep(census.ready),
            size: surplus.size,
            above_size: census.live - surplus.size,
        }
    }

    /// Whether enough workers are left that take jobs now, without this one.
    fn can_do_without(&self, course: Course, candidate: &Candidate) -> bool {
        !candidate.is_ready() || (self.ready > 0 && (self.surely_up > 0 || may_be_booting(course, candidate)))
    }
}

/// With no agent to report, a worker is in service before it takes jobs. So a young one may still be booting.
fn may_be_booting(Course { facts, estimates, .. }: Course, candidate: &Candidate) -> bool {
    let is_young = candidate.worker.launched.is_some_and(|at| since(at, facts.now) < estimates.boot_time);
    !facts.can_drain() && candidate.is_ready() && is_young
}

pub(super) struct Picker<'a> {
    course: Course<'a>,
    surplus: Surplus,
    /// Those not picked yet, best first.
    candidates: Vec<Candidate<'a>>,
    spare: Spare,
    pub picks: Vec<Pick<'a>>,
    /// What keeps the rest of the surplus.
    pub obstacle: Option<Obstacle>,
}

impl<'a> Picker<'a> {
    pub fn new(course: Course<'a>, surplus: Surplus, candidates: Candidates<'a>) -> Self {
        let Candidates { best_first: candidates, obstacle } = candidates;
        let mut spare = Spare::of(course.facts, &surplus);
        // Where old workers have been found dead, a young one is the better bet.
        if !course.estimates.has_dead_workers {
            spare.surely_up -= candidates.iter().filter(|candidate| may_be_booting(course, candidate)).count() as i64;
        }
        Self { course, surplus, candidates, spare, picks: Vec::new(), obstacle }
    }

    pub fn pick_all(&mut self, memory: &mut ReleaseMemory, steering: &mut Steering) {
        self.evict();
        self.drop_useless();
        self.replace(memory, steering);
        self.trim(memory, steering);
    }

    /// Picks each remaining candidate, best first, for which `choose` gives a cause.
    fn pick(&mut self, mut choose: impl FnMut(&Candidate, Spare) -> Option<Cause>) {
        let mut candidates = std::mem::take(&mut self.candidates);
        candidates.retain(|candidate| {
            let Some(cause) = choose(candidate, self.spare) else { return true };
            self.take(*candidate, cause);
            false
        });
        self.candidates = candidates;
    }

    fn take(&mut self, candidate: Candidate<'a>, cause: Cause) {
        let spare = &mut self.spare;
        let is_ready = candidate.is_ready();
        let unlaunched = self.surplus.size - self.course.facts.census.live;
        let shrink = match cause {
            _ if spare.size.is_zero() => false,
            Cause::AboveDesired => false,
            // The fleet has replaced it already.
            _ if !is_ready && spare.above_size.any() => false,
            Cause::OverLimit => true,
            _ if is_ready => spare.capacity > 0,
            Cause::CannotWork => true,
            // It does no work, so a stand-in that is on its way is enough.
            _ => spare.capacity + i64::from(unlaunched.0) >= 0,
        };
        if shrink {
            spare.size -= Workers::ONE;
        } else {
            spare.above_size -= Workers::ONE;
        }
        if is_ready {
            spare.capacity -= i64::from(shrink);
            spare.ready -= 1;
            spare.surely_up -= i64::from(!may_be_booting(self.course, &candidate));
        }
        self.picks.push(Pick { candidate, cause, shrink });
    }

    fn picked(&self, test: impl Fn(&Pick) -> bool) -> Workers {
        Workers::count(self.picks.iter().filter(|pick| test(pick)))
    }

    /// Workers beyond the desired size or the max go as soon as they safely can.
    fn evict(&mut self) {
        let Surplus { mut excess, mut over_limit, .. } = self.surplus;
        if (excess + over_limit).is_zero() {
            return;
        }
        let course = self.course;
        let census = &course.facts.census;
        // During a rollout the excess is the old worker, whose replacement is up.
        let is_rollout = census.outdated >= excess;
        self.pick(|candidate, spare| {
            let is_outdated = candidate.worker.outdated;
            let is_spare = spare.can_do_without(course, candidate);
            let is_excess = is_outdated || candidate.status.is_not_working() || !is_rollout;
            if excess.any() && is_excess && (is_spare || (is_outdated && spare.ready > 0)) {
                excess -= Workers::ONE;
                return Some(Cause::AboveDesired);
            }
            let would_lower_size = candidate.is_ready() || spare.above_size.is_zero();
            // A limit must hold even so, but not at a ready worker's cost while a booting one can go in its place.
            let booting = census.booting + Workers((spare.ready - spare.surely_up).max(0) as u32);
            let is_of_no_use = candidate.is_stopped_for_good(course.facts);
            if over_limit.any() && would_lower_size && (is_spare || is_of_no_use || over_limit > booting) {
                over_limit -= Workers::ONE;
                return Some(Cause::OverLimit);
            }
            None
        });
    }

    /// What cannot work goes first, unless it holds a place that the fleet needs.
    fn drop_useless(&mut self) {
        let mut left = self.surplus.useless - self.picked(|pick| pick.candidate.status.is_not_working());
        self.pick(|candidate, _| {
            if left.is_zero() || !candidate.status.is_not_working() {
                return None;
            }
            left -= Workers::ONE;
            Some(Cause::CannotWork)
        });
    }

    /// Outdated workers and those that never came up go even at min, a few in each boot time.
    fn replace(&mut self, memory: &mut ReleaseMemory, steering: &mut Steering) {
        let Course { facts: Facts { pool, census, now, .. }, estimates, .. } = self.course;
        if (census.outdated + census.never_came_up).is_zero() {
            return;
        }
        let batch = Workers((census.live.0 / REPLACED_AT_ONCE).max(1));
        // While no worker at all comes up, the next will hardly do better, so it gets a whole deadline to.
        let none_comes_up = census.ready.is_zero() && census.never_came_up > Workers::ONE;
        let cooldown = if none_comes_up { pool.boot_deadline } else { estimates.boot_time };
        let is_cooling_down = memory.replaced_at.is_some_and(|at| since(at, *now) < cooldown);
        let mut allowed = if is_cooling_down { Workers::ZERO } else { batch };
        let mut is_paced = false;
        self.pick(|candidate, spare| {
            let cause = match candidate.status {
                Status::NeverCameUp => Cause::NeverCameUp,
                _ if candidate.worker.outdated => Cause::Outdated,
                _ => return None,
            };
            let is_surplus = candidate.is_ready() && spare.capacity > 0 && spare.ready > 0;
            if candidate.is_draining() || is_surplus {
                return Some(cause);
            }
            let too_many_drain = matches!(candidate.rank, Rank::Busy(_)) && census.being_replaced >= batch;
            if allowed.is_zero() || too_many_drain {
                is_paced = true;
                return None;
            }
            allowed -= Workers::ONE;
            memory.replaced_at = Some(*now);
            Some(cause)
        });

        let because = if is_paced { Obstacle::Pace } else { self.obstacle.unwrap_or(Obstacle::Busy) };
        let going = self.picked(|Pick { candidate, .. }| candidate.proof.is_some() && candidate.worker.outdated);
        steering.explain(census.outdated - going, |outdated| Reason::RolloutWaits { outdated, because });
        let going =
            self.picked(|Pick { candidate, .. }| candidate.proof.is_some() && candidate.status == Status::NeverCameUp);
        steering.explain(census.never_came_up - going, |workers| Reason::NotReplaced { workers, because });
    }

    /// The surplus goes at each worker's moment: the end of its paid hour, or once it has lasted long enough.
    fn trim(&mut self, memory: &ReleaseMemory, steering: &mut Steering) {
        let Self { course, surplus, .. } = *self;
        let facts = course.facts;
        let mut due = surplus.due.unwrap_or_default() - self.picked(|pick| pick.shrink && pick.candidate.is_ready());
        let surplus_seen_at = facts.last_tick.zip(memory.surplus_since).map(|(tick, began)| tick.max(began));
        let mut obstacle = None;
        let mut next_window: Option<Duration> = None;
        let mut missed = Vec::new();
        self.pick(|candidate, spare| {
            let worker = candidate.worker;
            if spare.capacity <= 0 || !candidate.is_ready() {
                return None;
            }
            if !spare.can_do_without(course, candidate) {
                obstacle = obstacle.or(Some(Obstacle::Booting));
                return None;
            }
            if worker.agent.drain.is_some_and(|drain| drain.volunteer) {
                return Some(Cause::Volunteered);
            }
            if !candidate.is_draining() && is_needed_by_waiting_jobs(course, candidate) {
                obstacle = Some(Obstacle::JobsWaiting);
                return None;
            }
            let Some(mut window) = window_of(course, worker) else {
                obstacle = Some(surplus.due.err().unwrap_or(Obstacle::Pace));
                // A reading that failed restarts the wait, but is no cause to recall a worker that is still surplus.
                let may_go = due.any() || (candidate.is_draining() && surplus.due.is_err());
                due -= Workers::ONE;
                return may_go.then_some(Cause::Surplus);
            };
            if !candidate.is_draining() && !surplus.unsteady_for.is_zero() {
                obstacle = Some(Obstacle::Unsteady(surplus.unsteady_for));
                return None;
            }
            let Some(launched) = worker.launched else {
                obstacle = Some(Obstacle::NoLaunchTime);
                return None;
            };
            let has_closed = |from| window.closed_between(launched, from, facts.now);
            let was_missed = candidate.rank <= Rank::Idle && surplus_seen_at.is_some_and(has_closed);
            if candidate.proof.is_none() && !candidate.is_draining() {
                window = window.before_handshake();
            }
            match window.position(launched, facts.now) {
                Position::Inside { minute } => return Some(Cause::EndOfPaidHour { minute }),
                Position::Outside { opens_in } => next_window = Some(opens_in.min(next_window.unwrap_or(opens_in))),
            }
            if was_missed {
                missed.push(Reason::MissedWindow { worker: worker.id.clone() });
            }
            None
        });
        missed.truncate(self.spare.capacity.max(0) as usize);
        steering.reasons.extend(missed);
        self.obstacle = next_window.map(Obstacle::PaidHour).or(obstacle).or(self.obstacle);
    }
}

fn is_needed_by_waiting_jobs(Course { facts, estimates, .. }: Course, candidate: &Candidate) -> bool {
    let is_busy = matches!(candidate.rank, Rank::Busy(_));
    let jobs = facts.running() + facts.load.waiting;
    let lacks_slots = jobs.slots() > facts.slots.of(facts.census.ready - Workers::ONE);
    let is_needed = match facts.idle_proof {
        // A guard's worker may be busy whatever the counts say.
        IdleProof::StopSignal => is_busy,
        // A framework's word that a worker is idle is some seconds old.
        IdleProof::FinalStop => lacks_slots && (is_busy || estimates.progress.stalled.is_none()),
        _ => is_busy && lacks_slots,
    };
    facts.load.waiting.any() && is_needed
}
