//! Shares a pool's slots between its lanes, and tells each agent its part. Every count here is of slots.
//!
//! A cluster cap is never over-promised. Slots that one agent is told to give up are handed to another only after the
//! first has reported that it has seen the new grant and no longer uses them. So the cap holds whichever of a tick's
//! writes land, and whichever agents die.

use headcount_protocol::{Grant, LaneGrant, Report};

use crate::allocate::{Claim, max_min};
use crate::model::spec::Lane;
use crate::model::{Action, InFlight};
use crate::observe::{Facts, IdleProof, LaneLoad, Member};

/// One worker's slots, as they are shared out.
struct Grantee<'a> {
    member: &'a Member<'a>,
    /// Zero unless its agent is taking jobs.
    slots: u32,
    unshared: u32,
    lanes: Vec<LaneGrant>,
}

/// One worker's part of a cluster cap. See [`LaneGrant`].
struct CapPart {
    limit: u32,
    reserved: u32,
}

pub(super) fn plan(facts: &Facts, in_flight: &InFlight) -> Vec<Action> {
    if !facts.pool.grants_slots() {
        let granted = facts.fleet.workers.iter().filter(|worker| worker.agent.grant.is_some());
        return granted.map(|worker| Action::Grant { worker: worker.id.clone(), grant: None }).collect();
    }
    let mut grantees: Vec<Grantee> = facts.members.iter().map(Grantee::new).collect();
    let mut claims = Vec::new();
    let mut reach = Vec::new();
    for (lane, jobs) in facts.pool.lanes.iter().zip(&facts.load.lanes) {
        let room = total(grantees.iter().map(|grantee| grantee.room(lane, jobs)));
        let most = room.min(jobs.opening.max_cluster_threads.unwrap_or(u32::MAX));
        let demand = if jobs.is_complete { jobs.jobs().0.min(most.into()) as u32 } else { most };
        claims.push(Claim { floor: 0, demand, weight: lane.weight });
        reach.push(room);
    }
    let shares = max_min(total(grantees.iter().map(|grantee| grantee.slots)), &claims);

    // The lanes with the fewest workers to choose from choose first.
    let mut order: Vec<usize> = (0..claims.len()).collect();
    order.sort_by_key(|&index| reach[index]);
    for index in order {
        grant_lane(facts, in_flight, index, shares[index], &mut grantees);
    }
    grantees.into_iter().filter_map(Grantee::into_action).collect()
}

fn grant_lane(facts: &Facts, in_flight: &InFlight, index: usize, share: u32, grantees: &mut [Grantee]) {
    let lane = &facts.pool.lanes[index];
    let jobs = &facts.load.lanes[index];
    let shares = spread(lane, jobs, share, grantees);
    let cap = jobs.opening.max_cluster_threads;
    let cap_parts = cap.map(|cap| share_cap(facts, in_flight, index, cap, &shares, grantees));
    let reported_slots = grantees.iter().filter_map(Grantee::report).map(|report| report.slots);
    let most_slots = reported_slots.fold(facts.pool.slots.0 as u32, u32::max);
    let until = lane.profile.as_ref().and_then(|profile| profile.grant_ends(most_slots, facts.now));
    let queues: Vec<String> = lane.queues.iter().map(|&queue| facts.pool.queues[queue].name.clone()).collect();
    for (position, grantee) in grantees.iter_mut().enumerate() {
        let part = cap_parts.as_ref().map(|parts| &parts[position]);
        let limit = part.map_or(grantee.allowed(lane, jobs, u32::MAX), |part| part.limit);
        grantee.unshared -= shares[position];
        grantee.lanes.push(LaneGrant {
            name: lane.name.clone(),
            queues: queues.clone(),
            share: shares[position].min(limit),
            limit,
            until,
            reserved: part.map(|part| part.reserved),
        });
    }
}

/// Spreads a lane's share over the workers.
fn spread(lane: &Lane, jobs: &LaneLoad, share: u32, grantees: &[Grantee]) -> Vec<u32> {
    // Where its jobs run comes first, then free slots. Within each, what it had: every change is a write.
    let preferences: [fn(&Grantee, &Lane) -> u32; 5] = [
        |grantee, lane| grantee.in_use(lane),
        |grantee, lane| grantee.had(lane).map_or(0, |had| had.share).min(grantee.in_use(lane) + grantee.free()),
        |grantee, lane| grantee.in_use(lane) + grantee.free(),
        |grantee, lane| grantee.had(lane).map_or(0, |had| had.share),
        |_, _| u32::MAX,
    ];
    let mut shares = vec![0; grantees.len()];
    for prefer in preferences {
        let ceiling = |grantee: &Grantee| prefer(grantee, lane).min(grantee.room(lane, jobs)).min(grantee.unshared);
        fill(&mut shares, share, grantees, ceiling);
    }
    shares
}

fn share_cap(
    facts: &Facts,
    in_flight: &InFlight,
    index: usize,
    cap: u32,
    shares: &[u32],
    grantees: &[Grantee],
) -> Vec<CapPart> {
    let lane = &facts.pool.lanes[index];
    let jobs = &facts.load.lanes[index];
    // The cap beyond the lane's share is handed out too, so that a new job need not wait for the next tick.
    let mut wanted = shares.to_vec();
    let had = |grantee: &Grantee| grantee.had(lane).map_or(0, |had| had.limit);
    fill(&mut wanted, cap, grantees, |grantee| had(grantee).min(grantee.room(lane, jobs)));
    fill(&mut wanted, cap, grantees, |grantee| grantee.room(lane, jobs));

    let held: Vec<u32> = grantees.iter().map(|grantee| grantee.held(facts, lane, jobs)).collect();
    let Some(mut unpromised) = cap.checked_sub(total(held.iter().copied())) else {
        // More is held than the cap, as after a period with a higher one. No job starts until enough have ended.
        return held.into_iter().map(|reserved| CapPart { limit: 0, reserved }).collect();
    };
    if in_flight.unanswered.grant_sent.is_some() {
        // A grant that got no answer may yet land, and hand out what now looks free.
        unpromised = 0;
    }
    let mut parts = Vec::new();
    for (wanted, held) in wanted.into_iter().zip(held) {
        let more = wanted.saturating_sub(held).min(unpromised);
        unpromised -= more;
        parts.push(CapPart { limit: wanted.min(held + more), reserved: held + more });
    }
    parts
}

/// Raises each worker's count toward its ceiling, until they add up to `goal`.
fn fill(counts: &mut [u32], goal: u32, grantees: &[Grantee], ceiling: impl Fn(&Grantee) -> u32) {
    let mut left = goal.saturating_sub(total(counts.iter().copied()));
    for (count, grantee) in counts.iter_mut().zip(grantees) {
        if left == 0 {
            return;
        }
        let more = ceiling(grantee).saturating_sub(*count).min(left);
        *count += more;
        left -= more;
    }
}

fn total(counts: impl Iterator<Item = u32>) -> u32 {
    counts.fold(0, u32::saturating_add)
}

impl<'a> Grantee<'a> {
    fn new(member: &'a Member<'a>) -> Self {
        let may_work = member.worker.is_live() && member.drain().is_none();
        let report = member.fresh_report().filter(|report| may_work && !report.stopping);
        let slots = report.map_or(0, |report| report.slots);
        Self { member, slots, unshared: slots, lanes: Vec::new() }
    }

    fn report(&self) -> Option<&'a Report> {
        self.member.worker.agent.report.as_ref()
    }

    fn grant(&self) -> Option<&'a Grant> {
        self.member.worker.agent.grant.as_ref()
    }

    /// As many of `slots` as the lane's profile lets it use on this worker.
    fn allowed(&self, lane: &Lane, jobs: &LaneLoad, slots: u32) -> u32 {
        let is_in_group = lane.profile.as_ref().is_none_or(|profile| profile.runs_on(self.member.worker));
        if is_in_group { jobs.slot_cap().0.min(slots.into()) as u32 } else { 0 }
    }

    /// The most slots that the lane could use here now.
    fn room(&self, lane: &Lane, jobs: &LaneLoad) -> u32 {
        self.allowed(lane, jobs, self.slots)
    }

    fn had(&self, lane: &Lane) -> Option<&LaneGrant> {
        self.grant()?.lanes.iter().find(|had| had.name == lane.name)
    }

    fn in_use(&self, lane: &Lane) -> u32 {
        self.report().and_then(|report| report.in_use.get(&lane.name).copied()).unwrap_or(0)
    }

    fn free(&self) -> u32 {
        self.slots.saturating_sub(self.report().and_then(|report| report.busy).unwrap_or(0))
    }

    /// The most of the lane's jobs that this worker could be running at any time before it sees another grant.
    fn held(&self, facts: &Facts, lane: &Lane, jobs: &LaneLoad) -> u32 {
        let had = self.had(lane);
        let Some(report) = self.report() else {
            // An agent that has never reported takes no job before it has read its record as it is then.
            return had.map_or(0, |had| had.limit.min(facts.pool.slots.0 as u32));
        };
        let Some(had) = had else {
            // It began before the lane had a grant, when nothing held it back.
            let may_have_begun = self.grant().is_some() || report.tally.started > 0 || report.busy != Some(0);
            return if may_have_begun { report.slots } else { 0 };
        };
        // A guard's worker may acknowledge first, and then no count shows its jobs.
        let lane_is_idle = jobs.is_complete && jobs.running.is_zero() && facts.idle_proof != IdleProof::StopSignal;
        if self.member.is_silent && had.limit == 0 && lane_is_idle {
            return 0;
        }
        let has_seen_grant = self.grant().is_some_and(|grant| grant.serial == report.grant);
        let has_expired = had.until.is_some_and(|until| until <= report.at);
        let most = match (has_seen_grant, has_expired) {
            (false, _) => had.reserved.unwrap_or(u32::MAX),
            (true, true) => self.in_use(lane),
            (true, false) => had.limit.max(self.in_use(lane)),
        };
        most.min(report.slots)
    }

    fn into_action(mut self) -> Option<Action> {
        self.lanes.sort_by(|a, b| a.name.cmp(&b.name));
        let worker = self.member.worker;
        let is_news = self.grant().map_or(worker.is_live(), |had| had.lanes != self.lanes);
        let last_written = self.grant().map_or(0, |had| had.serial);
        let last_seen = self.report().map_or(0, |report| report.grant);
        let grant = Grant { serial: last_written.max(last_seen) + 1, lanes: self.lanes };
        is_news.then(|| Action::Grant { worker: worker.id.clone(), grant: Some(grant) })
    }
}
