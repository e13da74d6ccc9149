//! The jobs that a pool may work on now, once its profiles have had their say.

use jiff::Timestamp;

use crate::model::spec::{Lane, Opening, Pool, Prospect};
use crate::model::{FleetReading, Jobs, Observation, Reason, Slots, Worker, Workers};

#[derive(Debug, Default)]
pub(crate) struct Load {
    /// Jobs that could start now.
    pub waiting: Jobs,
    pub running: Jobs,
    pub delayed: Jobs,
    /// Of the delayed jobs, those that hold up a release.
    pub due_soon: Jobs,
    /// Jobs that wait and may not start.
    pub held_back: Jobs,
    /// Every queue was read in full. If not, every count is a lower bound.
    pub is_complete: bool,
    pub is_quiet: bool,
    /// Some queue knows of work that no count shows.
    pub may_be_busy: bool,
    /// Some queue that may be served holds work that only a live worker can recover or begin.
    pub needs_worker: bool,
    /// Some queue cannot tell how many of its jobs are running.
    pub hides_running: bool,
    /// The most slots of one worker that the profiles let it use.
    pub slot_cap: Slots,
    /// The most workers that the profiles could put to use.
    pub usable: Option<Workers>,
    /// The launches to try for a node group that has jobs and no member, where only a launch can tell if it would gain one.
    pub probes: Workers,
    /// In the order of the pool's lanes. Empty unless it has profiles or grants.
    pub lanes: Vec<LaneLoad>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct LaneLoad {
    pub opening: Opening,
    pub waiting: Jobs,
    pub running: Jobs,
    pub is_complete: bool,
}

impl LaneLoad {
    pub fn jobs(&self) -> Jobs {
        self.waiting + self.running
    }

    fn has_demand(&self) -> bool {
        self.opening.admits_jobs() && self.jobs().any()
    }

    /// The most slots of one worker that the lane may use.
    pub fn slot_cap(&self) -> Slots {
        match self.opening.max_node_threads {
            _ if !self.opening.admits_jobs() => Slots::ZERO,
            Some(cap) => Slots(cap.into()),
            None => Slots::MAX,
        }
    }
}

impl Load {
    pub(super) fn new(pool: &Pool, observation: &Observation, now: Timestamp, reasons: &mut Vec<Reason>) -> Self {
        let load = Self { is_complete: true, is_quiet: true, ..Self::default() };
        let mut reader = Reader { pool, observation, now, load, reasons };
        let is_by_lane = pool.has_profiles() || pool.grants_slots();
        let mut usable = Workers::ZERO;
        let mut is_bounded = false;
        for lane in &pool.lanes {
            let mut jobs = reader.read_lane(lane);
            if is_by_lane {
                let bound = reader.apply_profile(lane, &mut jobs);
                let slots_each = pool.slots.min(jobs.slot_cap()).max(Slots::ONE);
                usable += bound.unwrap_or(jobs.jobs().slots().in_workers_of(slots_each));
                is_bounded |= bound.is_some();
                reader.load.lanes.push(jobs);
            }
            reader.load.waiting += jobs.waiting;
            reader.load.running += jobs.running;
            reader.load.is_complete &= jobs.is_complete;
        }
        let mut load = reader.load;
        load.is_quiet &= load.is_complete;
        load.usable = is_bounded.then_some(usable);
        let caps: Slots = load.lanes.iter().filter(|lane| lane.has_demand()).map(LaneLoad::slot_cap).sum();
        load.slot_cap = if caps.any() { caps } else { Slots::MAX };
        load
    }

    /// Whether jobs are waiting and this worker may take none of them.
    pub(super) fn has_nothing_for(&self, pool: &Pool, worker: &Worker) -> bool {
        let is_idle = worker.agent.report.as_ref().is_some_and(|report| report.busy == Some(0));
        let serves = |(lane, jobs): (&Lane, &LaneLoad)| {
            // A lane's running jobs are no work for an idle worker. They may only be hidden until their next try.
            let has_work = jobs.has_demand() && (jobs.waiting.any() || !is_idle);
            has_work && lane.profile.as_ref().is_none_or(|profile| profile.runs_on(worker))
        };
        self.waiting.any() && !self.lanes.is_empty() && !pool.lanes.iter().zip(&self.lanes).any(serves)
    }
}

struct Reader<'a> {
    pool: &'a Pool,
    observation: &'a Observation,
    now: Timestamp,
    load: Load,
    reasons: &'a mut Vec<Reason>,
}

impl Reader<'_> {
    fn read_lane(&mut self, lane: &Lane) -> LaneLoad {
        let Self { pool, observation, now, load, reasons } = self;
        let opening = lane.profile.as_ref().map_or(Opening::UNRESTRICTED, |profile| profile.at(*now));
        let mut jobs = LaneLoad { opening, waiting: Jobs::ZERO, running: Jobs::ZERO, is_complete: true };
        for &index in &lane.queues {
            let queue = || pool.queues[index].name.clone();
            let reading = match &observation.queues[index] {
                Ok(reading) => reading,
                Err(failure) => {
                    jobs.is_complete = false;
                    reasons.push(Reason::QueueUnreadable { queue: queue(), failure: failure.clone() });
                    continue;
                }
            };
            if let Some(why) = &reading.partial {
                jobs.is_complete = false;
                reasons.push(Reason::QueuePartial { queue: queue(), why: why.clone() });
            }
            if let Some(why) = &reading.may_be_busy {
                load.may_be_busy = true;
                reasons.push(Reason::MayBeBusy { queue: queue(), why: why.clone() });
            }
            let waiting = Jobs(reading.waiting);
            if reading.paused {
                load.held_back += waiting;
                reasons.push(Reason::QueuePaused { queue: queue(), waiting });
            } else {
                jobs.waiting += waiting;
            }
            jobs.running += Jobs(reading.running.unwrap_or(0));
            load.delayed += Jobs(reading.delayed);
            load.due_soon += Jobs(reading.due_soon());
            load.needs_worker |= reading.needs_worker && !reading.paused && opening.admits_jobs();
            load.is_quiet &= reading.is_quiet();
            load.hides_running |= reading.running.is_none();
        }
        jobs
    }

    /// Holds back the jobs that may not start, and returns the most workers that the lane could use, if it has a bound.
    fn apply_profile(&mut self, lane: &Lane, jobs: &mut LaneLoad) -> Option<Workers> {
        let profile = lane.profile.as_ref()?;
        // Without grants nothing stops a worker from filling its slots, so the fleet's size is the only lever.
        let has_grants = self.pool.grants_slots();
        let waiting = jobs.waiting;
        if !jobs.opening.admits_jobs() {
            if waiting.any() {
                let opens = profile.next_opening(self.now);
                self.reasons.push(Reason::Closed { profile: lane.name.clone(), waiting, opens });
            }
            self.hold_back(jobs);
            return if has_grants { None } else { Some(Workers::ZERO) };
        }
        let slots_each = self.pool.slots.min(jobs.slot_cap());
        let cluster_cap = jobs.opening.max_cluster_threads;
        if !has_grants {
            return cluster_cap.map(|cap| Workers(cap / slots_each.0 as u32));
        }
        if !jobs.has_demand() {
            return None;
        }
        let by_cap = cluster_cap.map(|cap| Slots(cap.into()).in_workers_of(slots_each));
        let Some(group) = &profile.group else { return by_cap };

        let fleet = self.observation.fleet.as_ref().ok();
        let live = || fleet.into_iter().flat_map(FleetReading::live_workers);
        let all = Workers::count(live());
        let members = Workers::count(live().filter(|worker| group.contains(worker)));
        let prospect = group.prospect(all.0, members.0);
        if members.is_zero() && waiting.any() && (prospect == Prospect::None || all.any()) {
            self.reasons.push(Reason::NoEligibleWorker { profile: lane.name.clone(), waiting });
        }
        let by_group = match prospect {
            Prospect::Joins => return by_cap,
            Prospect::Doubtful => {
                // A fleet launches in each of its zones in turn.
                let zones = fleet.filter(|_| group.selects_by_zone()).map_or(1, |fleet| fleet.zones);
                self.load.probes = self.load.probes.max(Workers(zones.max(1)));
                Workers::ONE
            }
            Prospect::None => members,
        };
        if by_group.is_zero() {
            self.hold_back(jobs);
        }
        Some(by_group.min(by_cap.unwrap_or(Workers::MAX)))
    }

    fn hold_back(&mut self, jobs: &mut LaneLoad) {
        self.load.held_back += jobs.waiting;
        jobs.waiting = Jobs::ZERO;
    }
}
