//! Which workers could be released, and how near each is to it.

use headcount_protocol::Phase;

use super::evidence;
use super::memory::ReleaseMemory;
use crate::model::{Obstacle, Proof, Victims, Worker, Workers};
use crate::observe::{Facts, IdleProof, Member, Status};
use crate::steer::adoption::Adoption;

/// How near a worker is to being releasable, nearest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    Proven,
    IdleAndAsked,
    Idle,
    BusyAndAsked,
    /// With this many jobs, if its agent knows.
    Busy(Option<u32>),
}

#[derive(Clone, Copy)]
pub(super) struct Candidate<'a> {
    pub worker: &'a Worker,
    pub status: Status,
    pub rank: Rank,
    pub proof: Option<Proof>,
}

impl Candidate<'_> {
    pub fn is_ready(&self) -> bool {
        self.status == Status::Ready
    }

    pub fn is_draining(&self) -> bool {
        self.worker.agent.drain.is_some()
    }

    /// It is of no more use, however busy it is, as only a restart would have it take another job.
    pub fn is_stopped_for_good(&self, facts: &Facts) -> bool {
        facts.idle_proof == IdleProof::FinalStop && self.is_draining()
    }
}

#[derive(Default)]
pub(super) struct Candidates<'a> {
    pub best_first: Vec<Candidate<'a>>,
    /// What rules the other workers out.
    pub obstacle: Option<Obstacle>,
}

pub(super) fn gather<'a>(
    facts: &Facts<'a>,
    adoption: Option<&Adoption>,
    memory: &ReleaseMemory,
    is_evicting: bool,
) -> Candidates<'a> {
    let only_the_last = facts.fleet.victims == Victims::Last;
    let out_of_reach = if only_the_last { facts.census.live - Workers::ONE } else { Workers::ZERO };
    let mut found = Candidates::default();
    for member in facts.live_members().skip(out_of_reach.0 as usize) {
        let Member { worker, report, .. } = *member;
        let is_full = worker.trouble.is_none() && report.is_some_and(|report| report.busy >= Some(report.slots.max(1)));
        let must_go = is_evicting || only_the_last || worker.outdated || member.drain().is_some();
        let is_pinned = adoption.is_some_and(|adoption| adoption.is_pinned(worker));
        let has_jobs = report.is_some_and(|report| report.busy > Some(0));
        let is_finishing = member.status == Status::Stopping && has_jobs && facts.idle_proof == IdleProof::FinalStop;
        let assessed = if is_finishing || (is_full && !must_go) {
            // Draining such a worker frees nothing that waiting for it to fall idle would not.
            Err(Obstacle::Busy)
        } else if is_pinned || report.is_some_and(|report| report.exempt) {
            Err(Obstacle::Exempt)
        } else {
            assess(facts, member, memory)
        };
        match assessed {
            Ok(candidate) => found.best_first.push(candidate),
            Err(passing @ (Obstacle::Booting | Obstacle::Busy)) => found.obstacle = found.obstacle.or(Some(passing)),
            Err(lasting) => found.obstacle = Some(lasting),
        }
    }
    found.best_first.sort_by_key(|candidate @ Candidate { worker, status, rank, .. }| {
        (!status.is_not_working(), !candidate.is_stopped_for_good(facts), *rank, !worker.outdated, worker.launched)
    });
    found
}

fn assess<'a>(facts: &Facts, member: &Member<'a>, memory: &ReleaseMemory) -> Result<Candidate<'a>, Obstacle> {
    let Member { worker, status, report, .. } = *member;
    let proven = |proof| Ok(Candidate { worker, status, rank: Rank::Proven, proof: Some(proof) });
    let unproven = |rank| Ok(Candidate { worker, status, rank, proof: None });
    if status == Status::Booting {
        return Err(Obstacle::Booting);
    }
    if !facts.can_drain() {
        let proof = evidence::proof_for_all(facts)?;
        if proof == Proof::Quiet {
            evidence::cpu_is_idle(worker)?;
        }
        return proven(proof);
    }
    if status.is_not_working() && evidence::has_no_agent(member) {
        return match (&worker.agent.report, member.drain()) {
            _ if !evidence::jobs_are_explained(facts, memory) => Err(Obstacle::UnexplainedJobs),
            (None, _) => proven(Proof::NeverReported),
            // The report is an earlier worker's, so the commit can only be made on top of a drain.
            (Some(_), Some(drain)) => proven(Proof::Drained(drain)),
            (Some(_), None) => unproven(Rank::Idle),
        };
    }
    if let Some(drain) = member.drain().filter(|drain| drain.phase != Phase::Asked) {
        // Its agent cannot take a job again without first winning a swap against our commit.
        return proven(Proof::Drained(drain));
    }
    let report = report.filter(|_| status != Status::Silent).ok_or(Obstacle::Busy)?;
    unproven(match (report.busy, member.drain()) {
        (Some(0), Some(_)) => Rank::IdleAndAsked,
        (Some(0), None) => Rank::Idle,
        (_, Some(_)) => Rank::BusyAndAsked,
        (jobs, None) => Rank::Busy(jobs),
    })
}
