//! Drains the workers whose termination somebody else began, which the drain hook is holding.

use headcount_protocol::{Phase, Swap};

use super::evidence;
use crate::situation::Situation;
use crate::{Action, Plan, Proof, Reason, WorkerState};

pub(crate) fn plan(situation: &Situation, plan: &mut Plan) {
    if situation.census.leaving == 0 {
        return;
    }
    let (now, mut waiting) = (situation.now, 0);
    for leaving in situation.fleet.workers.iter().filter(|worker| worker.state == WorkerState::Leaving) {
        let (worker, drain) = (leaving.id.clone(), leaving.agent.drain);
        if !situation.agents {
            // The hook is left from when the pool had agents, and goes once it holds nobody.
            match evidence::for_fleet(situation, &plan.memory.release) {
                Ok(proof) => plan.actions.push(Action::FinishLeave { worker, proof }),
                Err(_) => {
                    waiting += 1;
                    plan.actions.push(Action::ExtendLeave { worker });
                }
            }
            continue;
        }
        if let Some(drain) = drain.filter(|drain| drain.phase != Phase::Asked) {
            plan.actions.push(Action::FinishLeave { worker, proof: Proof::Drained(drain) });
            continue;
        }
        if leaving.agent.report.is_none() && !situation.may_have_unreported_jobs() {
            plan.actions.push(Action::FinishLeave { worker, proof: Proof::NeverReported });
            continue;
        }
        waiting += 1;
        let report = situation.liveness.fresh_report(leaving, now);
        plan.summary.handshaking |= report.is_some_and(|report| drain.is_none() || report.busy == Some(0));
        // With no agent to ask, it is held while jobs run that may be its own. After that the hook's timeout decides.
        let may_be_busy = report.is_some() || situation.may_have_unreported_jobs();
        if let Some(swap) = Swap::ask_or_renew(drain, now).filter(|_| may_be_busy) {
            plan.actions.push(Action::Drain { worker: worker.clone(), swap });
            plan.actions.push(Action::ExtendLeave { worker });
        }
    }
    plan.reasons.extend((waiting > 0).then_some(Reason::Leaving { workers: waiting }));
}
