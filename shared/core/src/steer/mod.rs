//! The last stage: the actions that bring a fleet to its target without cutting off a job.

mod adoption;
mod grants;
mod leaving;
mod release;
mod steering;

pub use adoption::Adoption;
pub(crate) use leaving::Leave;
use release::ReleaseMemory;
use serde::{Deserialize, Serialize};
pub(crate) use steering::{Course, Steering};

use crate::model::time::since;
use crate::model::{Action, InFlight, Reason, StepPolicy, Workers, is_default};
use crate::observe::{Facts, Records};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SteerMemory {
    /// How the fleet was before Headcount changed it.
    pub adoption: Option<Adoption>,
    /// The desired size that the last plan left, to notice a change from outside.
    pub(crate) expected_size: Option<Workers>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) release: ReleaseMemory,
}

pub(crate) fn steer(course: Course, in_flight: &mut InFlight, memory: &mut SteerMemory) -> Steering {
    let Course { facts, target, .. } = course;
    let mut steering = Steering { actions: adoption::keep_up(facts, &mut memory.adoption), ..Steering::default() };
    if target.size > facts.desired() {
        steering.actions.push(Action::Resize { from: facts.fleet.desired, to: target.size.0, if_quiet: false });
    }
    explain_the_missing(facts, &mut steering);
    steering.reasons.extend(notice_outside_change(facts, memory));
    let size = release::plan(course, memory.adoption.as_ref(), in_flight, &mut memory.release, &mut steering);
    memory.expected_size = Some(size);
    serve_agents(facts, in_flight, &mut steering);
    steering
}

/// For a fleet whose size and settings must be left alone, for this reason.
pub(crate) fn leave_alone(facts: &Facts, reason: &Reason, in_flight: &InFlight, memory: &mut SteerMemory) -> Steering {
    memory.expected_size = None;
    let mut steering = Steering { reasons: vec![reason.clone()], ..Steering::default() };
    if !matches!(reason, Reason::OtherOwner { .. }) {
        release::withdraw_expired(facts, &mut memory.release, &mut steering);
        serve_agents(facts, in_flight, &mut steering);
    }
    steering
}

/// Even a pause stops neither: the hook would time out under a busy worker, and agents would wait for their grants.
fn serve_agents(facts: &Facts, in_flight: &InFlight, steering: &mut Steering) {
    if facts.records != Records::Unreadable {
        leaving::plan(facts, steering);
    }
    if facts.records == Records::Read && facts.pool.has_agents() {
        steering.actions.extend(grants::plan(facts, in_flight));
    }
}

/// Why the fleet does less than its size suggests.
fn explain_the_missing(facts: &Facts, steering: &mut Steering) {
    let census = &facts.census;
    if census.not_working().any() {
        let not_working = facts.members.iter().filter(|member| member.status.is_not_working());
        let causes: Vec<&String> = not_working.filter_map(|member| member.trouble()).collect();
        steering
            .explain(Workers::count(causes.iter()), |workers| Reason::CannotWork { workers, cause: causes[0].clone() });
    }
    steering
        .explain(census.never_came_up, |workers| Reason::NeverCameUp { workers, deadline: facts.pool.boot_deadline });
    steering.explain(census.silent, |workers| Reason::Silent { workers });
    steering.explain(census.stopping, |workers| Reason::Stopping { workers });
    if let Some(cause) = &facts.fleet.launch_failure {
        steering
            .explain(facts.desired() - census.live, |missing| Reason::LaunchFailed { missing, cause: cause.clone() });
    }
    if facts.unheld.any() {
        steering.reasons.push(Reason::Unheld { messages: facts.unheld });
    }
}

fn notice_outside_change(facts: &Facts, memory: &mut SteerMemory) -> Option<Reason> {
    let from = memory.expected_size?;
    let to = facts.desired();
    if from == to || facts.census.ending.any() {
        return None;
    }
    memory.release.notice_outside_change(facts, from, to);
    let scaler_was_away = facts.last_tick.is_some_and(|at| since(at, facts.now) > StepPolicy::STALE_AFTER);
    let was_policys_turn = facts.rule.suits_step_policy || scaler_was_away;
    Some(if to < from && facts.pool.fleet.abilities.has_no_set_size {
        Reason::EndedUnasked { workers: from - to }
    } else if to > from && was_policys_turn && facts.observation.step_policy.is_active(facts.now) {
        Reason::GrownByPolicy { from, to }
    } else {
        Reason::ChangedOutside { from, to }
    })
}
