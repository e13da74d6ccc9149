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

/// `spare` is the capacity beyond that to keep, and `excess` the workers beyond the desired size. Also returns what
/// keeps the rest of the surplus.
pub(super) fn choose<'a>(
    situation: &'a Situation<'a>,
    room: Room,
    spare: i64,
    excess: u32,
    plan: &mut Plan,
) -> (Vec<Pick<'a>>, Option<Obstacle>) {
    let (candidates, obstacle) = gather(situation, &plan.memory, excess + room.over > 0);
    let unlaunched = room.size.saturating_sub(situation.census.live);
    let mut picker = Picker { situation, candidates, picks: Vec::new(), spare, unlaunched, obstacle };
    picker.evict(excess, room.over);
    picker.replace(plan);
    picker.trim(room.ripe, plan);
    (picker.picks, picker.obstacle)
}

struct Picker<'a> {
    situation: &'a Situation<'a>,
    /// Those not picked yet, best first.
    candidates: Vec<Candidate<'a>>,
    picks: Vec<Pick<'a>>,
    /// Capacity beyond that to keep, after the picks so far.
    spare: i64,
    unlaunched: u32,
    obstacle: Option<Obstacle>,
}

impl Picker<'_> {
    /// Picks each remaining candidate, best first, for which `choose` gives a cause.
    fn pick(&mut self, mut choose: impl FnMut(&Candidate, i64) -> Option<Cause>) {
        let Self { candidates, picks, spare, unlaunched, .. } = self;
        candidates.retain(|&candidate| {
            let Some(cause) = choose(&candidate, *spare) else { return true };
            let is_capacity = i64::from(candidate.standing == Standing::Ready);
            let shrink = match cause {
                Cause::AboveDesired => false,
                Cause::OverLimit => true,
                _ if is_capacity == 1 => *spare > 0,
                // It does no work, so a stand-in that is on its way is enough.
                _ => *spare + i64::from(*unlaunched) >= 0,
            };
            *spare -= if shrink { is_capacity } else { 0 };
            picks.push(Pick { candidate, cause, shrink });
            false
        });
    }

    /// Workers beyond the desired size or the max go as soon as they safely can.
    fn evict(&mut self, mut excess: u32, mut over: u32) {
        if excess + over == 0 {
            return;
        }
        // During a rollout the excess is the old worker, whose replacement is up.
        let outdated_only = self.situation.census.outdated >= excess;
        self.pick(|candidate, _| {
            if excess > 0 && (candidate.worker.outdated || !outdated_only) {
                excess -= 1;
                Some(Cause::AboveDesired)
            } else {
                over = over.checked_sub(1)?;
                Some(Cause::OverLimit)
            }
        });
    }

    /// Outdated workers and those that never came up go even at min, a few in each boot time.
    fn replace(&mut self, plan: &mut Plan) {
        let &Situation { ref census, boot_time, now, .. } = self.situation;
        if census.outdated + census.never_came_up == 0 {
            return;
        }
        let batch = (census.live / REPLACED_AT_ONCE).max(1);
        let rested = plan.memory.release.replaced_at.is_none_or(|at| since(at, now) >= boot_time);
        let (mut allowed, mut paced) = (if rested { batch } else { 0 }, false);
        self.pick(|candidate, spare| {
            let cause = match candidate.standing {
                Standing::NeverCameUp => Cause::NeverCameUp,
                _ if candidate.worker.outdated => Cause::Outdated,
                _ => return None,
            };
            let is_surplus = candidate.standing == Standing::Ready && spare > 0;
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
    fn trim(&mut self, ripe: Result<u32, Obstacle>, plan: &mut Plan) {
        let &Situation { pool, now, last_tick, .. } = self.situation;
        let already =
            self.picks.iter().filter(|pick| pick.shrink && pick.candidate.standing == Standing::Ready).count();
        let mut ripe_left = ripe.unwrap_or(0).saturating_sub(already as u32);
        let surplus_since = plan.memory.release.surplus_since;
        let (mut obstacle, mut next_window, mut missed) = (None, None::<Duration>, Vec::new());
        self.pick(|&Candidate { worker, standing, nearness, proof }, spare| {
            if spare <= 0 || standing != Standing::Ready {
                return None;
            }
            if worker.agent.drain.is_some_and(|drain| drain.volunteer) {
                return Some(Cause::Volunteered);
            }
            let Some(window) = window::of(pool, worker) else {
                obstacle = Some(ripe.err().unwrap_or(Obstacle::Pace));
                ripe_left = ripe_left.checked_sub(1)?;
                return Some(Cause::Surplus);
            };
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
        missed.truncate(self.spare.max(0) as usize);
        plan.reasons.extend(missed);
        self.obstacle = next_window.map(Obstacle::PaidHour).or(obstacle).or(self.obstacle);
    }
}
