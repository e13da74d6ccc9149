//! Drains the workers whose termination somebody else began, which the drain hook is holding.

use crate::handshake::{Phase, Swap};
use crate::situation::Situation;
use crate::{Action, Plan, Proof, Reason, WorkerState};

pub(super) fn plan(situation: &Situation, plan: &mut Plan) {
    let (now, mut waiting) = (situation.now, 0);
    for leaving in situation.fleet.workers.iter().filter(|worker| worker.state == WorkerState::Leaving) {
        let worker = leaving.id.clone();
        match (&leaving.agent.report, leaving.agent.drain) {
            (_, Some(drain)) if drain.phase != Phase::Asked => {
                plan.actions.push(Action::FinishLeave { worker, proof: Proof::Drained(drain) });
            }
            // With no agent to ask, the hook holds it while jobs run that may be its own, until the hook times out.
            (None, _) if !situation.load.complete || situation.load.running > situation.census.reported_jobs => {
                waiting += 1
            }
            (None, _) => plan.actions.push(Action::FinishLeave { worker, proof: Proof::NeverReported }),
            (Some(report), drain) => {
                waiting += 1;
                // A silent agent may be busy or dead. Nothing more is done for it, so the hook's timeout decides.
                if !report.is_silent(now) {
                    plan.summary.handshaking |= drain.is_none() || report.busy == Some(0);
                    if let Some(swap) = Swap::ask_or_renew(drain, now) {
                        plan.actions.push(Action::Drain { worker: worker.clone(), swap });
                        plan.actions.push(Action::ExtendLeave { worker });
                    }
                }
            }
        }
    }
    plan.reasons.extend((waiting > 0).then_some(Reason::Leaving { workers: waiting }));
}
