//! Drains the workers whose termination somebody else began, which the drain hook is holding.

use headcount_protocol::{Phase, Swap};
use jiff::Timestamp;

use super::release::proof_for_all;
use super::steering::Steering;
use crate::model::{Action, Proof, Reason, Worker, Workers};
use crate::observe::{Facts, Status};

/// What becomes of a worker that the hook holds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Leave {
    Now(Proof),
    /// It may have a job, so the hook is kept waiting.
    WhenIdle,
    /// Nothing says that it has a job, and nothing that it has none.
    AtTimeout,
}

impl Leave {
    /// `agent_answers`: a live agent speaks for it. `has_stray_jobs`: jobs may be running that no live agent reports.
    pub fn of(worker: &Worker, agent_answers: bool, has_stray_jobs: bool) -> Self {
        match worker.agent.drain {
            Some(drain) if drain.phase != Phase::Asked => Self::Now(Proof::Drained(drain)),
            _ if agent_answers || has_stray_jobs => Self::WhenIdle,
            _ if worker.agent.report.is_none() => Self::Now(Proof::NeverReported),
            _ => Self::AtTimeout,
        }
    }

    pub fn actions(self, worker: &Worker, now: Timestamp) -> Vec<Action> {
        let id = || worker.id.clone();
        match (self, Swap::ask_or_renew(worker.agent.drain, now)) {
            (Self::Now(proof), _) => vec![Action::FinishLeave { worker: id(), proof }],
            (Self::WhenIdle, Some(swap)) => {
                vec![Action::Drain { worker: id(), swap }, Action::ExtendLeave { worker: id() }]
            }
            (Self::WhenIdle, None) | (Self::AtTimeout, _) => Vec::new(),
        }
    }
}

pub(super) fn plan(facts: &Facts, steering: &mut Steering) {
    if facts.census.leaving.is_zero() {
        return;
    }
    let mut held = Workers::ZERO;
    for member in facts.members.iter().filter(|member| member.status == Status::Leaving) {
        if !facts.can_drain() {
            // The hook is left from when the pool had agents, and goes once it holds nobody.
            let worker = member.worker.id.clone();
            let proof = proof_for_all(facts);
            held += Workers::one_if(proof.is_err());
            steering.actions.push(match proof {
                Ok(proof) => Action::FinishLeave { worker, proof },
                Err(_) => Action::ExtendLeave { worker },
            });
            continue;
        }
        let report = member.fresh_report();
        let leave = Leave::of(member.worker, report.is_some(), facts.may_have_unreported_jobs());
        steering.actions.extend(leave.actions(member.worker, facts.now));
        if !matches!(leave, Leave::Now(_)) {
            held += Workers::ONE;
            steering.is_handshaking |= report.is_some_and(|report| member.drain().is_none() || report.busy == Some(0));
        }
    }
    steering.explain(held, |workers| Reason::Leaving { workers });
}
