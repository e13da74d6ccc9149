//! Shares a pool's slots between its lanes, and tells each agent its part.
//!
//! A cluster cap is never over-promised. Slots that one agent is told to give up are handed to another only after the
//! first has reported that it has seen the new grant and no longer uses them. So the cap holds whichever of a tick's
//! writes land, and whichever agents die.

use headcount_protocol::{Grant, LaneGrant};

use crate::fairness::{Claim, max_min};
use crate::load::LaneLoad;
use crate::situation::Situation;
use crate::spec::Lane;
use crate::{Action, Worker};

/// One worker's slots, as they are shared out.
struct Seat<'a> {
    worker: &'a Worker,
    /// Zero unless its agent is taking jobs.
    slots: u32,
    unshared: u32,
    lanes: Vec<LaneGrant>,
}

pub(crate) fn plan(situation: &Situation, actions: &mut Vec<Action>) {
    let Situation { pool, fleet, load, now, liveness, .. } = situation;
    if !pool.grants_slots() {
        let granted = fleet.workers.iter().filter(|worker| worker.agent.grant.is_some());
        actions.extend(granted.map(|worker| Action::Grant { worker: worker.id.clone(), grant: None }));
        return;
    }
    let seat = |worker: &'_ Worker| {
        let report = liveness.fresh_report(worker, *now).filter(|report| !report.stopping);
        report.filter(|_| worker.is_live() && worker.agent.drain.is_none()).map_or(0, |report| report.slots)
    };
    let mut seats: Vec<Seat> = fleet
        .workers
        .iter()
        .map(|worker| Seat { worker, slots: seat(worker), unshared: seat(worker), lanes: Vec::new() })
        .collect();

    let lanes: Vec<(&Lane, &LaneLoad)> = pool.lanes.iter().zip(&load.lanes).collect();
    let reach: Vec<u32> =
        lanes.iter().map(|(lane, jobs)| total(seats.iter().map(|seat| seat.room(lane, jobs)))).collect();
    let claim = |(&(lane, jobs), &reach): (&(&Lane, &LaneLoad), &u32)| {
        let most = reach.min(jobs.opening.max_cluster_threads.unwrap_or(u32::MAX));
        let demand = if jobs.complete { jobs.jobs().min(most.into()) as u32 } else { most };
        Claim { floor: 0, demand, weight: lane.weight }
    };
    let claims: Vec<Claim> = lanes.iter().zip(&reach).map(claim).collect();
    let shares = max_min(total(seats.iter().map(|seat| seat.slots)), &claims);

    // The lanes with the fewest workers to choose from choose first.
    let mut order: Vec<usize> = (0..lanes.len()).collect();
    order.sort_by_key(|&index| reach[index]);
    for index in order {
        place(situation, lanes[index].0, lanes[index].1, shares[index], &mut seats);
    }
    actions.extend(seats.into_iter().filter_map(Seat::into_action));
}

fn place(situation: &Situation, lane: &Lane, jobs: &LaneLoad, share: u32, seats: &mut [Seat]) {
    // Where its jobs run comes first, then free slots. Within each, what it had: every change is a write.
    let preferences: [fn(&Seat, &Lane) -> u32; 5] = [
        |seat, lane| seat.in_use(lane),
        |seat, lane| seat.had(lane).map_or(0, |had| had.share).min(seat.in_use(lane) + seat.free()),
        |seat, lane| seat.in_use(lane) + seat.free(),
        |seat, lane| seat.had(lane).map_or(0, |had| had.share),
        |_, _| u32::MAX,
    ];
    let mut shares = vec![0; seats.len()];
    let mut left = share;
    for prefer in preferences {
        fill(&mut shares, &mut left, seats, |seat| prefer(seat, lane).min(seat.room(lane, jobs)).min(seat.unshared));
    }
    let capped =
        jobs.opening.max_cluster_threads.map(|cap| limits_under_cap(situation, lane, jobs, cap, &shares, seats));
    let reported = seats.iter().filter_map(|seat| seat.worker.agent.report.as_ref()).map(|report| report.slots);
    let most_slots = reported.fold(situation.pool.slots.0 as u32, u32::max);
    let until = lane.profile.as_ref().and_then(|profile| profile.grant_ends(most_slots, situation.now));
    let queues: Vec<String> = lane.queues.iter().map(|&index| situation.pool.queues[index].name.to_owned()).collect();
    for (index, seat) in seats.iter_mut().enumerate() {
        let (limit, reserved) = match &capped {
            Some(limits) => (limits[index].0, Some(limits[index].1)),
            None if seat.is_in(lane) => (jobs.slots_of(u32::MAX), None),
            None => (0, None),
        };
        seat.unshared -= shares[index];
        let (name, share) = (lane.name.clone(), shares[index].min(limit));
        seat.lanes.push(LaneGrant { name, queues: queues.clone(), share, limit, until, reserved });
    }
}

/// Each seat's (limit, reserved).
fn limits_under_cap(
    situation: &Situation,
    lane: &Lane,
    jobs: &LaneLoad,
    cap: u32,
    shares: &[u32],
    seats: &[Seat],
) -> Vec<(u32, u32)> {
    // The cap beyond the lane's share is handed out too, so that a new job need not wait for the next tick.
    let mut wanted = shares.to_vec();
    let mut left = cap.saturating_sub(total(shares.iter().copied()));
    let had = |seat: &Seat| seat.had(lane).map_or(0, |had| had.limit);
    fill(&mut wanted, &mut left, seats, |seat| had(seat).min(seat.room(lane, jobs)));
    fill(&mut wanted, &mut left, seats, |seat| seat.room(lane, jobs));

    let held: Vec<u32> = seats.iter().map(|seat| seat.held(situation, lane, jobs)).collect();
    // When more is held than the cap, as after a period with a higher one, no job starts until enough have ended.
    let mut unpromised = cap.checked_sub(total(held.iter().copied()));
    if situation.doubts.grant_sent.is_some() {
        // A grant that got no answer may yet land, and hand out what now looks free.
        unpromised = unpromised.map(|_| 0);
    }
    let limit = |(wanted, held): (u32, u32)| {
        let Some(unpromised) = &mut unpromised else { return (0, held) };
        let more = wanted.saturating_sub(held).min(*unpromised);
        *unpromised -= more;
        (wanted.min(held + more), held + more)
    };
    wanted.into_iter().zip(held).map(limit).collect()
}

/// Raises each seat's count toward its ceiling, for as long as any is left.
fn fill(counts: &mut [u32], left: &mut u32, seats: &[Seat], ceiling: impl Fn(&Seat) -> u32) {
    for (count, seat) in counts.iter_mut().zip(seats) {
        if *left == 0 {
            return;
        }
        let more = ceiling(seat).saturating_sub(*count).min(*left);
        (*count, *left) = (*count + more, *left - more);
    }
}

fn total(counts: impl Iterator<Item = u32>) -> u32 {
    counts.fold(0, u32::saturating_add)
}

impl Seat<'_> {
    fn is_in(&self, lane: &Lane) -> bool {
        lane.profile.as_ref().is_none_or(|profile| profile.runs_on(self.worker))
    }

    /// The most slots that the lane could use here.
    fn room(&self, lane: &Lane, jobs: &LaneLoad) -> u32 {
        if self.slots > 0 && self.is_in(lane) { jobs.slots_of(self.slots) } else { 0 }
    }

    fn had(&self, lane: &Lane) -> Option<&LaneGrant> {
        self.worker.agent.grant.as_ref()?.lanes.iter().find(|had| had.name == lane.name)
    }

    fn in_use(&self, lane: &Lane) -> u32 {
        self.worker.agent.report.as_ref().and_then(|report| report.in_use.get(&lane.name).copied()).unwrap_or(0)
    }

    fn free(&self) -> u32 {
        self.slots.saturating_sub(self.worker.agent.report.as_ref().and_then(|report| report.busy).unwrap_or(0))
    }

    /// The most of the lane's jobs that this worker could be running at any time before it sees another grant.
    fn held(&self, situation: &Situation, lane: &Lane, jobs: &LaneLoad) -> u32 {
        let record = &self.worker.agent;
        let had = self.had(lane);
        // An agent that has never reported takes no job before it has read its record as it is then.
        let Some(report) = &record.report else {
            return had.map_or(0, |had| had.limit.min(situation.pool.slots.0 as u32));
        };
        let Some(had) = had else {
            // It began before the lane had a grant, when nothing held it back.
            return if record.grant.is_some() || report.tally.started > 0 || report.busy != Some(0) {
                report.slots
            } else {
                0
            };
        };
        let is_silent = situation.liveness.is_silent(self.worker, situation.now);
        // A guard's worker may acknowledge first, and then no count shows its jobs.
        let runs_nothing = jobs.complete && jobs.running == 0 && !situation.guarded;
        if is_silent && had.limit == 0 && runs_nothing {
            return 0;
        }
        let in_force = if had.until.is_some_and(|until| until <= report.at) { 0 } else { had.limit };
        let bound = match record.grant.as_ref().is_some_and(|grant| grant.serial == report.grant) {
            true => in_force.max(self.in_use(lane)),
            false => had.reserved.unwrap_or(u32::MAX),
        };
        bound.min(report.slots)
    }

    fn into_action(mut self) -> Option<Action> {
        self.lanes.sort_by(|a, b| a.name.cmp(&b.name));
        let had = self.worker.agent.grant.as_ref();
        let changed = had.is_none_or(|had| had.lanes != self.lanes) && (had.is_some() || self.worker.is_live());
        let reported = self.worker.agent.report.as_ref().map_or(0, |report| report.grant);
        let serial = had.map_or(0, |had| had.serial).max(reported) + 1;
        changed
            .then(|| Action::Grant { worker: self.worker.id.clone(), grant: Some(Grant { serial, lanes: self.lanes }) })
    }
}
