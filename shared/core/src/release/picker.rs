//! Picks the workers that go: first those that must, then those to replace, then the surplus.

use std::time::Duration;

use super::candidate::{Candidate, Nearness, gather};
use super::{Room, window};
use crate::census::Standing;
use crate::situation::Situation;
use crate::time::since;
use crate::{Cause, Obstacle, Plan, Reason};

/// A replacement takes this part of the fleet at a time, or one worker.
const REPLACED_AT_ONCE: u32 = 10;

pub(super) struct Pick<'a> {
    pub candidate: Candidate<'a>,
    pub cause: Cause,
    pub shrink: bool,
}

/// `spare` is the capacity beyond that to keep. Also returns what keeps the rest of the surplus.
pub(super) fn choose<'a>(
    situation: &'a Situation<'a>,
    room: Room,
    spare: i64,
    plan: &mut Plan,
) -> (Vec<Pick<'a>>, Option<Obstacle>) {
    let census = &situation.census;
    let (candidates, obstacle) = gather(situation, &plan.memory, room.excess + room.over > 0);
    // Where old workers have been found dead, a young one is the better bet.
    let is_doubted =
        |candidate: &&Candidate| may_be_booting(situation, candidate) && !plan.memory.progress.has_dead_workers();
    let unproven = candidates.iter().filter(is_doubted).count() as i64;
    let ready = i64::from(census.ready) - i64::from(room.keep);
    let spare = Spare {
        capacity: spare,
        ready,
        surely_up: ready - unproven,
        size: room.size,
        above_size: census.live.saturating_sub(room.size),
    };
    let unlaunched = room.size.saturating_sub(census.live);
    let mut picker = Picker { situation, candidates, picks: Vec::new(), spare, unlaunched, obstacle };
    picker.evict(room.excess, room.over);
    picker.drop_useless(room.useless);
    picker.replace(plan);
    picker.trim(room, plan);
    (picker.picks, picker.obstacle)
}

/// Without agents a worker is in service before it takes jobs, so a young one may still be booting.
fn may_be_booting(situation: &Situation, candidate: &Candidate) -> bool {
    let is_young = candidate.worker.launched.is_some_and(|at| since(at, situation.now) < situation.boot_time);
    !situation.agents && candidate.standing == Standing::Ready && is_young
}

/// What the fleet has beyond what is to be kept, after the picks so far.
#[derive(Clone, Copy)]
struct Spare {
    /// Booting workers count toward this.
    capacity: i64,
    ready: i64,
    /// Leaves out the ready workers that [`may_be_booting`].
    surely_up: i64,
    /// The desired size, and the live workers beyond it.
    size: u32,
    above_size: u32,
}

impl Spare {
    /// Whether enough workers are left that take jobs now, without this one.
    fn is_ready_without(&self, situation: &Situation, candidate: &Candidate) -> bool {
        candidate.standing != Standing::Ready
            || (self.ready > 0 && (self.surely_up > 0 || may_be_booting(situation, candidate)))
    }
}

struct Picker<'a> {
    situation: &'a Situation<'a>,
    /// Those not picked yet, best first.
    candidates: Vec<Candidate<'a>>,
    picks: Vec<Pick<'a>>,
    spare: Spare,
    unlaunched: u32,
    obstacle: Option<Obstacle>,
}

impl Picker<'_> {
    /// Picks each remaining candidate, best first, for which `choose` gives a cause.
    fn pick(&mut self, mut choose: impl FnMut(&Candidate, Spare) -> Option<Cause>) {
        let Self { situation, candidates, picks, spare, unlaunched, .. } = self;
        candidates.retain(|&candidate| {
            let Some(cause) = choose(&candidate, *spare) else { return true };
            let is_ready = candidate.standing == Standing::Ready;
            let shrink = match cause {
                Cause::AboveDesired => false,
                // The fleet has replaced it already.
                _ if !is_ready && spare.above_size > 0 => false,
                Cause::OverLimit => true,
                _ if is_ready => spare.capacity > 0,
                Cause::CannotWork => true,
                // It does no work, so a stand-in that is on its way is enough.
                _ => spare.capacity + i64::from(*unlaunched) >= 0,
            };
            let shrink = shrink && spare.size > 0;
            spare.size -= u32::from(shrink);
            spare.capacity -= i64::from(is_ready && shrink);
            spare.ready -= i64::from(is_ready);
            spare.surely_up -= i64::from(is_ready && !may_be_booting(situation, &candidate));
            spare.above_size = spare.above_size.saturating_sub((!shrink).into());
            picks.push(Pick { candidate, cause, shrink });
            false
        });
    }

    /// Workers beyond the desired size or the max go as soon as they safely can.
    fn evict(&mut self, mut excess: u32, mut over: u32) {
        if excess + over == 0 {
            return;
        }
        let (situation, census) = (self.situation, &self.situation.census);
        // During a rollout the excess is the old worker, whose replacement is up.
        let outdated_only = census.outdated >= excess;
        self.pick(|candidate, spare| {
            let is_spare = spare.is_ready_without(situation, candidate);
            let is_excess = candidate.worker.outdated || candidate.standing.is_not_working() || !outdated_only;
            if excess > 0 && is_excess && (is_spare || (candidate.worker.outdated && spare.ready > 0)) {
                excess -= 1;
                return Some(Cause::AboveDesired);
            }
            if candidate.standing != Standing::Ready && spare.above_size > 0 {
                // Its going would not lower the size.
                return None;
            }
            // A limit must hold even so, but not at a ready worker's cost while a booting one can go in its place.
            let may_be_booting = census.booting + (spare.ready - spare.surely_up).max(0) as u32;
            over = over.checked_sub(1).filter(|_| is_spare || over > may_be_booting)?;
            Some(Cause::OverLimit)
        });
    }

    /// What cannot work goes first, unless it holds a place that the fleet needs.
    fn drop_useless(&mut self, useless: u32) {
        let already = self.picks.iter().filter(|pick| pick.candidate.standing.is_not_working()).count() as u32;
        let mut left = useless.saturating_sub(already);
        if left > 0 {
            self.pick(|candidate, _| {
                left = left.checked_sub(1).filter(|_| candidate.standing.is_not_working())?;
                Some(Cause::CannotWork)
            });
        }
    }

    /// Outdated workers and those that never came up go even at min, a few in each boot time.
    fn replace(&mut self, plan: &mut Plan) {
        let &Situation { pool, ref census, boot_time, now, .. } = self.situation;
        if census.outdated + census.never_came_up == 0 {
            return;
        }
        let batch = (census.live / REPLACED_AT_ONCE).max(1);
        // While no worker at all comes up, the next will hardly do better, so it gets a whole deadline to.
        let rest = if census.ready == 0 && census.never_came_up > 1 { pool.boot_deadline } else { boot_time };
        let rested = plan.memory.release.replaced_at.is_none_or(|at| since(at, now) >= rest);
        let (mut allowed, mut paced) = (if rested { batch } else { 0 }, false);
        self.pick(|candidate, spare| {
            let cause = match candidate.standing {
                Standing::NeverCameUp => Cause::NeverCameUp,
                _ if candidate.worker.outdated => Cause::Outdated,
                _ => return None,
            };
            let is_surplus = candidate.standing == Standing::Ready && spare.capacity > 0 && spare.ready > 0;
            if candidate.worker.agent.drain.is_none() && !is_surplus {
                let crowded = matches!(candidate.nearness, Nearness::Busy(_)) && census.being_replaced >= batch;
                paced |= allowed == 0 || crowded;
                allowed = allowed.checked_sub(1).filter(|_| !crowded)?;
                plan.memory.release.replaced_at = Some(now);
            }
            Some(cause)
        });

        let going = |is: fn(&Candidate) -> bool| {
            self.picks.iter().filter(|pick| pick.candidate.proof.is_some() && is(&pick.candidate)).count() as u32
        };
        let because = if paced { Obstacle::Pace } else { self.obstacle.unwrap_or(Obstacle::Busy) };
        let outdated = census.outdated - going(|it| it.worker.outdated);
        plan.reasons.extend((outdated > 0).then_some(Reason::RolloutWaits { outdated, because }));
        let workers = census.never_came_up - going(|it| it.standing == Standing::NeverCameUp);
        plan.reasons.extend((workers > 0).then_some(Reason::NotReplaced { workers, because }));
    }

    /// The surplus goes at each worker's moment: the end of its paid hour, or once it is ripe.
    fn trim(&mut self, room: Room, plan: &mut Plan) {
        let situation @ &Situation { pool, now, last_tick, .. } = self.situation;
        let already =
            self.picks.iter().filter(|pick| pick.shrink && pick.candidate.standing == Standing::Ready).count();
        let mut ripe_left = room.ripe.unwrap_or(0).saturating_sub(already as u32);
        let surplus_since = plan.memory.release.surplus_since;
        let (mut obstacle, mut next_window, mut missed) = (None, None::<Duration>, Vec::new());
        self.pick(|candidate @ &Candidate { worker, standing, nearness, proof }, spare| {
            if spare.capacity <= 0 || standing != Standing::Ready {
                return None;
            }
            if !spare.is_ready_without(situation, candidate) {
                obstacle = obstacle.or(Some(Obstacle::Booting));
                return None;
            }
            if worker.agent.drain.is_some_and(|drain| drain.volunteer) {
                return Some(Cause::Volunteered);
            }
            if matches!(nearness, Nearness::Busy(_)) && situation.lacks_slots() {
                obstacle = Some(Obstacle::JobsWaiting);
                return None;
            }
            let is_draining = worker.agent.drain.is_some();
            let Some(window) = window::of(pool, worker) else {
                obstacle = Some(room.ripe.err().unwrap_or(Obstacle::Pace));
                // A reading that failed restarts the wait, but is no cause to recall a worker that is still surplus.
                if !(is_draining && room.ripe.is_err()) {
                    ripe_left = ripe_left.checked_sub(1)?;
                }
                return Some(Cause::Surplus);
            };
            if !is_draining && !room.unsteady_for.is_zero() {
                obstacle = Some(Obstacle::Unsteady(room.unsteady_for));
                return None;
            }
            let Some(launched) = worker.launched else {
                obstacle = Some(Obstacle::NoLaunchTime);
                return None;
            };
            let opens_in = match window.check(launched, now, proof.is_none() && worker.agent.drain.is_none()) {
                Ok(minute) => return Some(Cause::EndOfPaidHour { minute }),
                Err(opens_in) => opens_in,
            };
            next_window = Some(next_window.map_or(opens_in, |next| next.min(opens_in)));
            let watched_from = last_tick.zip(surplus_since).map(|(tick, surplus)| tick.max(surplus));
            if nearness <= Nearness::Idle && watched_from.is_some_and(|from| window.closed_between(launched, from, now))
            {
                missed.push(Reason::MissedWindow { worker: worker.id.clone() });
            }
            None
        });
        missed.truncate(self.spare.capacity.max(0) as usize);
        plan.reasons.extend(missed);
        self.obstacle = next_window.map(Obstacle::PaidHour).or(obstacle).or(self.obstacle);
    }
}
