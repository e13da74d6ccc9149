//! The jobs that a pool may work on now, once its profiles have had their say.

use jiff::Timestamp;

use crate::spec::{Lane, Opening, Pool, Prospect};
use crate::{FleetReading, Observation, QueueReading, Reason, Worker};

#[derive(Debug, Default)]
pub(crate) struct Load {
    /// Jobs that could start now. If not `complete`, every count is a lower bound.
    pub waiting: u64,
    pub running: u64,
    pub delayed: u64,
    /// Of the delayed jobs, those that hold up a release.
    pub due_soon: u64,
    /// Jobs that wait and may not start.
    pub held: u64,
    /// Every queue was read in full.
    pub complete: bool,
    pub quiet: bool,
    /// Some queue knows of work that no count shows.
    pub may_be_busy: bool,
    /// Some queue that may be served holds work that only a live worker can recover or begin.
    pub needs_worker: bool,
    /// The jobs that one worker may run at once, under the caps in force.
    pub slots: u32,
    /// The most workers that the profiles could put to use.
    pub usable: Option<u32>,
    /// The launches to try for a node group that has jobs and no member, where only a launch can tell if it would gain one.
    pub probes: u32,
    /// Some queue cannot tell how many of its jobs are running.
    pub hides_running: bool,
    /// In the order of the pool's lanes. Empty unless it has profiles or grants.
    pub lanes: Vec<LaneLoad>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct LaneLoad {
    pub opening: Opening,
    pub waiting: u64,
    pub running: u64,
    pub complete: bool,
}

impl LaneLoad {
    pub fn jobs(&self) -> u64 {
        self.waiting.saturating_add(self.running)
    }

    pub fn has_demand(&self) -> bool {
        self.opening.admits_jobs() && self.jobs() > 0
    }

    pub fn slots_of(&self, slots: u32) -> u32 {
        if self.opening.admits_jobs() { self.opening.max_node_threads.map_or(slots, |cap| cap.min(slots)) } else { 0 }
    }
}

impl Load {
    pub fn new(pool: &Pool, observation: &Observation, now: Timestamp, reasons: &mut Vec<Reason>) -> Self {
        let mut load = Self { complete: true, quiet: true, slots: pool.slots.0 as u32, ..Self::default() };

        let by_lane = pool.has_profiles() || pool.grants_slots();
        let (mut usable, mut bounded) = (0u32, false);
        for lane in &pool.lanes {
            let mut jobs = load.read_lane(pool, lane, observation, now, reasons);
            if by_lane {
                let bound = load.apply_profile(pool, lane, &mut jobs, observation.fleet.as_ref().ok(), now, reasons);
                bounded |= bound.is_some();
                let one_slot_each = workers_for(jobs.jobs(), jobs.slots_of(pool.slots.0 as u32).max(1));
                usable = usable.saturating_add(bound.unwrap_or(one_slot_each));
                load.lanes.push(jobs);
            }
            load.waiting = load.waiting.saturating_add(jobs.waiting);
            load.running = load.running.saturating_add(jobs.running);
            load.complete &= jobs.complete;
        }
        load.quiet &= load.complete;
        load.usable = bounded.then_some(usable);
        let in_demand = load.lanes.iter().filter(|lane| lane.has_demand());
        if let Some(slots) = in_demand.map(|lane| lane.slots_of(pool.slots.0 as u32)).reduce(u32::saturating_add) {
            load.slots = slots.min(pool.slots.0 as u32);
        }
        load
    }

    fn read_lane(
        &mut self,
        pool: &Pool,
        lane: &Lane,
        seen: &Observation,
        now: Timestamp,
        reasons: &mut Vec<Reason>,
    ) -> LaneLoad {
        let opening = lane.profile.as_ref().map_or(Opening::UNRESTRICTED, |profile| profile.at(now));
        let mut jobs = LaneLoad { opening, waiting: 0, running: 0, complete: true };
        for &index in &lane.queues {
            let queue = || pool.queues[index].name.to_owned();
            let reading: &QueueReading = match &seen.queues[index] {
                Ok(reading) => reading,
                Err(failure) => {
                    jobs.complete = false;
                    reasons.push(Reason::QueueUnreadable { queue: queue(), failure: failure.clone() });
                    continue;
                }
            };
            if let Some(why) = &reading.partial {
                jobs.complete = false;
                reasons.push(Reason::QueuePartial { queue: queue(), why: why.clone() });
            }
            if let Some(why) = &reading.may_be_busy {
                self.may_be_busy = true;
                reasons.push(Reason::MayBeBusy { queue: queue(), why: why.clone() });
            }
            self.needs_worker |= reading.needs_worker && !reading.paused && opening.admits_jobs();
            if reading.paused {
                self.held = self.held.saturating_add(reading.waiting);
                reasons.push(Reason::QueuePaused { queue: queue(), waiting: reading.waiting });
            } else {
                jobs.waiting = jobs.waiting.saturating_add(reading.waiting);
            }
            jobs.running = jobs.running.saturating_add(reading.running.unwrap_or(0));
            self.delayed = self.delayed.saturating_add(reading.delayed);
            self.due_soon = self.due_soon.saturating_add(reading.due_soon());
            self.quiet &= reading.is_quiet();
            self.hides_running |= reading.running.is_none();
        }
        jobs
    }

    /// Holds back the jobs that may not start, and returns the most workers that the lane could use, if it has a bound.
    fn apply_profile(
        &mut self,
        pool: &Pool,
        lane: &Lane,
        jobs: &mut LaneLoad,
        fleet: Option<&FleetReading>,
        now: Timestamp,
        reasons: &mut Vec<Reason>,
    ) -> Option<u32> {
        let profile = lane.profile.as_ref()?;
        let (name, waiting) = (lane.name.clone(), jobs.waiting);
        let mut hold_back =
            |jobs: &mut LaneLoad| self.held = self.held.saturating_add(std::mem::take(&mut jobs.waiting));
        if !jobs.opening.admits_jobs() {
            if waiting > 0 {
                reasons.push(Reason::Closed { profile: name, waiting, opens: profile.next_opening(now) });
            }
            hold_back(jobs);
            return (!pool.has_agents()).then_some(0);
        }
        let slots = jobs.slots_of(pool.slots.0 as u32);
        // Without agents nothing stops a worker from filling its slots, so the cap is rounded down.
        let capped = jobs
            .opening
            .max_cluster_threads
            .map(|cap| if pool.has_agents() { cap.div_ceil(slots) } else { cap / slots });
        if !pool.has_agents() {
            return capped;
        }
        if !jobs.has_demand() {
            return None;
        }
        let Some(group) = &profile.group else { return capped };
        let live = || fleet.iter().flat_map(|fleet| &fleet.workers).filter(|worker| worker.is_live());
        let (all, members) = (live().count() as u32, live().filter(|worker| group.contains(worker)).count() as u32);
        let prospect = group.prospect(all, members);
        if members == 0 && waiting > 0 && (prospect == Prospect::None || all > 0) {
            reasons.push(Reason::NoEligibleWorker { profile: name, waiting });
        }
        let most = match prospect {
            Prospect::Joins => return capped,
            Prospect::Doubtful => 1,
            Prospect::None if members == 0 => {
                hold_back(jobs);
                0
            }
            Prospect::None => members,
        };
        if prospect == Prospect::Doubtful {
            // A fleet launches in each of its zones in turn.
            let zones = fleet.filter(|_| group.selects_by_zone()).map_or(1, |fleet| fleet.zones);
            self.probes = self.probes.max(zones).max(1);
        }
        Some(capped.map_or(most, |capped| capped.min(most)))
    }

    /// Whether jobs are waiting and this worker may take none of them.
    pub fn is_outsider(&self, pool: &Pool, worker: &Worker) -> bool {
        let serves = |(lane, jobs): (&Lane, &LaneLoad)| {
            jobs.has_demand() && lane.profile.as_ref().is_none_or(|profile| profile.runs_on(worker))
        };
        self.waiting > 0 && !self.lanes.is_empty() && !pool.lanes.iter().zip(&self.lanes).any(serves)
    }
}

/// The workers that `jobs` need at `each` a worker.
pub(crate) fn workers_for(jobs: u64, each: u32) -> u32 {
    u32::try_from(jobs.div_ceil(u64::from(each))).unwrap_or(u32::MAX)
}
