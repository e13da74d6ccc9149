//! Which workers could be released, and how near each is to it.

use headcount_protocol::Phase;

use super::evidence;
use crate::census::{Judge, Standing};
use crate::situation::Situation;
use crate::{Memory, Obstacle, Proof, Victims, Worker};

/// How near a worker is to being releasable, nearest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Nearness {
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
    pub standing: Standing,
    pub nearness: Nearness,
    pub proof: Option<Proof>,
}

/// The candidates, best first, and what rules the other workers out.
pub(super) fn gather<'a>(
    situation: &Situation<'a>,
    memory: &Memory,
    evicting: bool,
) -> (Vec<Candidate<'a>>, Option<Obstacle>) {
    let (fleet, judge) = (situation.fleet, situation.judge(memory));
    let out_of_reach = if fleet.victims == Victims::Last { situation.census.live.saturating_sub(1) } else { 0 };
    let (mut candidates, mut obstacle) = (Vec::new(), None);
    for worker in fleet.workers.iter().filter(|worker| worker.is_live()).skip(out_of_reach as usize) {
        let report = situation.liveness.own_report(worker).filter(|_| worker.trouble.is_none());
        let is_full = report.is_some_and(|report| report.busy >= Some(report.slots.max(1)));
        let must_go = evicting || worker.outdated || worker.agent.drain.is_some() || fleet.victims == Victims::Last;
        // Draining a full worker frees nothing that waiting for it to fall idle would not.
        match if is_full && !must_go { Err(Obstacle::Busy) } else { assess(situation, worker, judge) } {
            Ok(candidate) => candidates.push(candidate),
            Err(passing @ (Obstacle::Booting | Obstacle::Busy)) => obstacle = obstacle.or(Some(passing)),
            Err(lasting) => obstacle = Some(lasting),
        }
    }
    candidates.sort_by_key(|it| (!it.standing.is_not_working(), it.nearness, !it.worker.outdated, it.worker.launched));
    (candidates, obstacle)
}

fn assess<'a>(situation: &Situation, worker: &'a Worker, judge: Judge) -> Result<Candidate<'a>, Obstacle> {
    let (memory, standing) = (judge.memory, judge.standing(worker));
    let proven = |proof| Ok(Candidate { worker, standing, nearness: Nearness::Proven, proof: Some(proof) });
    let unproven = |nearness| Ok(Candidate { worker, standing, nearness, proof: None });
    let (report, drain) = (situation.liveness.own_report(worker), worker.agent.drain);
    if memory.adoption.as_ref().is_some_and(|it| it.is_pinned(worker)) || report.is_some_and(|report| report.exempt) {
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
        _ if standing.is_not_working() && evidence::has_no_agent(situation, worker) => {
            evidence::jobs_are_explained(situation, &memory.release)?;
            match (&worker.agent.report, drain) {
                (None, _) => proven(Proof::NeverReported),
                // The report is an earlier worker's, so the commit can only be made on top of a drain.
                (Some(_), Some(drain)) => proven(Proof::Drained(drain)),
                (Some(_), None) => unproven(Nearness::Idle),
            }
        }
        // Its agent cannot take a job again without first winning a swap against our commit.
        (_, _, Some(drain)) if drain.phase != Phase::Asked => proven(Proof::Drained(drain)),
        (_, Some(report), _) if standing != Standing::Silent => unproven(match (report.busy, drain) {
            (Some(0), Some(_)) => Nearness::IdleAndAsked,
            (Some(0), None) => Nearness::Idle,
            (_, Some(_)) => Nearness::BusyAndAsked,
            (jobs, None) => Nearness::Busy(jobs),
        }),
        _ => Err(Obstacle::Busy),
    }
}
