//! Picks the workers to release by name, and moves each one's handshake on.
//!
//! The choice is made afresh on every tick. A worker that is picked is asked to drain, or released if it has; a drain
//! whose worker is no longer picked is cancelled. That is all it takes for returning demand to reclaim a worker.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use super::{Room, evidence, holds_excess, window};
use crate::census::{Judge, Standing};
use crate::handshake::{DRAIN_EXPIRY, Drain, Phase, Swap};
use crate::situation::Situation;
use crate::time::since;
use crate::{Action, Cause, Memory, Obstacle, Plan, Proof, Reason, Victims, Worker};

/// A replacement takes this part of the fleet at a time, or one worker.
const REPLACED_AT_ONCE: u32 = 10;
/// A drain that has not been confirmed by now is waiting for a job, which is no cause for quick ticks.
const QUICK_HANDSHAKE: Duration = Duration::from_secs(45);

/// How near a worker is to being releasable, nearest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Nearness {
    Proven,
    IdleAndAsked,
    Idle,
    BusyAndAsked,
    /// With this many jobs, if its agent knows.
    Busy(Option<u32>),
}

#[derive(Clone, Copy)]
struct Candidate<'a> {
    worker: &'a Worker,
    standing: Standing,
    nearness: Nearness,
    proof: Option<Proof>,
}

struct Pick<'a> {
    candidate: Candidate<'a>,
    cause: Cause,
    shrink: bool,
}

#[derive(Default)]
pub(super) struct Outcome {
    /// What keeps the rest of the surplus.
    pub obstacle: Option<Obstacle>,
    /// Surplus workers that are on their way out, and still in the desired size.
    pub draining: u32,
}

pub(super) fn plan(situation: &Situation, room: &mut Room, hold: bool, plan: &mut Plan) -> Outcome {
    let census = &situation.census;
    // Workers that the fleet has yet to launch may never come, so they free nobody.
    let spare = i64::from(census.capacity(room.size.min(census.live))) - i64::from(room.keep);
    let excess = if holds_excess(situation) { census.live.saturating_sub(room.size) } else { 0 };
    if spare <= 0 && excess + room.over + census.outdated + census.never_came_up + census.draining == 0 {
        return Outcome::default();
    }
    let mut picker = Picker {
        situation,
        candidates: Vec::new(),
        picks: Vec::new(),
        spare,
        unlaunched: room.size.saturating_sub(census.live),
        obstacle: None,
    };
    if !hold {
        picker.gather(&plan.memory, excess + room.over > 0);
        picker.evict(excess, room.over);
        picker.replace(plan);
        picker.trim(room.ripe, plan);
    }
    // An unsettled release holds up new ones, but is no cause to send drained workers back to work.
    let keep_drains = hold && situation.is_complete() && spare > 0;
    let draining = carry_out(situation, &picker.picks, keep_drains, room, plan);
    Outcome { obstacle: picker.obstacle, draining }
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

impl<'a> Picker<'a> {
    fn gather(&mut self, memory: &Memory, evicting: bool) {
        let &Situation { pool, load, fleet, agents, now, .. } = self.situation;
        let judge = Judge { pool, load, memory, agents, now };
        let out_of_reach =
            if fleet.victims == Victims::Last { self.situation.census.live.saturating_sub(1) } else { 0 };
        for worker in fleet.workers.iter().filter(|worker| worker.is_live()).skip(out_of_reach as usize) {
            let busy =
                worker.agent.report.as_ref().and_then(|report| report.busy).is_some_and(|jobs| jobs >= pool.slots);
            // Draining a full worker frees nothing that waiting for it to fall idle would not.
            if busy && !evicting && !worker.outdated && worker.agent.drain.is_none() && fleet.victims == Victims::Named
            {
                self.obstacle.get_or_insert(Obstacle::Busy);
                continue;
            }
            match self.assess(worker, judge) {
                Ok(candidate) => self.candidates.push(candidate),
                Err(Obstacle::Booting) => drop(self.obstacle.get_or_insert(Obstacle::Booting)),
                Err(obstacle) => self.obstacle = Some(obstacle),
            }
        }
        self.candidates.sort_by_key(|it| (it.nearness, !it.worker.outdated, it.worker.launched));
    }

    fn assess(&self, worker: &'a Worker, judge: Judge) -> Result<Candidate<'a>, Obstacle> {
        let (situation, memory, standing) = (self.situation, judge.memory, judge.standing(worker));
        let proven = |proof| Ok(Candidate { worker, standing, nearness: Nearness::Proven, proof: Some(proof) });
        let (report, drain) = (worker.agent.report.as_ref(), worker.agent.drain);
        if memory.adoption.as_ref().is_some_and(|it| it.is_pinned(worker)) || report.is_some_and(|report| report.exempt)
        {
            return Err(Obstacle::Exempt);
        }
        match (standing, report, drain) {
            (Standing::Booting, ..) => Err(Obstacle::Booting),
            _ if !situation.agents => {
                let proof = evidence::for_fleet(situation, &memory.release)?;
                if proof == Proof::Quiet {
                    evidence::cpu_veto(worker)?;
                }
                proven(proof)
            }
            (Standing::NeverCameUp, None, _) => proven(evidence::for_unreported(situation, &memory.release)?),
            // Its agent cannot take a job again without first winning a swap against our commit.
            (_, _, Some(drain)) if drain.phase != Phase::Asked => proven(Proof::Drained(drain)),
            (_, Some(report), _) if !report.is_silent(situation.now) => {
                let nearness = match (report.busy, drain) {
                    (Some(0), Some(_)) => Nearness::IdleAndAsked,
                    (Some(0), None) => Nearness::Idle,
                    (_, Some(_)) => Nearness::BusyAndAsked,
                    (jobs, None) => Nearness::Busy(jobs),
                };
                Ok(Candidate { worker, standing, nearness, proof: None })
            }
            _ => Err(Obstacle::Busy),
        }
    }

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

/// Turns the picks into actions. Returns how many of the surplus are on their way out but still in the desired size.
fn carry_out(situation: &Situation, picks: &[Pick], keep_drains: bool, room: &mut Room, plan: &mut Plan) -> u32 {
    let now = situation.now;
    // Cancelling comes first: it adds capacity, and must not wait behind slow calls.
    if situation.census.draining > 0 && !keep_drains {
        let picked: BTreeSet<&str> = picks.iter().map(|pick| &*pick.candidate.worker.id).collect();
        let before = plan.actions.len();
        for worker in situation.fleet.workers.iter().filter(|worker| worker.is_live()) {
            if worker.agent.drain.is_some_and(|drain| !drain.is_unsettled(now)) && !picked.contains(&*worker.id) {
                plan.actions.push(Action::Drain {
                    worker: worker.id.clone(),
                    swap: Swap { from: worker.agent.drain, to: None },
                });
            }
        }
        let workers = (plan.actions.len() - before) as u32;
        plan.reasons.extend((workers > 0).then_some(Reason::DrainCancelled { workers }));
    }
    let (mut draining, mut on_their_way) = (0, 0);
    for &Pick { candidate: Candidate { worker, proof, standing, .. }, cause, shrink } in picks {
        let id = worker.id.clone();
        on_their_way +=
            u32::from(cause == Cause::AboveDesired || (shrink && proof.is_none() && standing == Standing::Ready));
        if let Some(proof) = proof {
            if !situation.agents {
                plan.memory.release.sent.insert(id.clone(), now);
            }
            room.size -= u32::from(shrink);
            // The drain hook will hold the worker until the next tick lets it go.
            plan.summary.handshaking |= situation.agents && situation.fleet.controls.is_some();
            plan.reasons.push(Reason::Released { worker: id.clone(), cause });
            plan.actions.push(Action::Release { worker: id, shrink, proof });
        } else {
            draining += 1;
            let drain = worker.agent.drain;
            plan.summary.handshaking |= drain.is_none_or(|drain| since(drain.at, now) < QUICK_HANDSHAKE);
            plan.actions.extend(ask_or_renew(drain, now).map(|swap| Action::Drain { worker: id, swap }));
        }
    }
    plan.reasons.extend((draining > 0).then_some(Reason::Draining { workers: draining }));
    on_their_way
}

/// Asks for a drain, or keeps one that is waiting for a long job from expiring.
pub(super) fn ask_or_renew(drain: Option<Drain>, now: Timestamp) -> Option<Swap> {
    let to = match drain {
        None => Drain::asked(now),
        Some(drain) if since(drain.at, now) >= DRAIN_EXPIRY / 2 => Drain { at: now, ..drain },
        Some(_) => return None,
    };
    Some(Swap { from: drain, to: Some(to) })
}
