//! Lowers the desired size: by the whole surplus where the fleet picks its victims, and otherwise by the workers that
//! it has not launched.

use super::evidence;
use super::surplus::Surplus;
use crate::model::{Action, Obstacle, Proof, Reason, Victims, Workers};
use crate::observe::{Facts, IdleProof, Status};
use crate::steer::steering::Steering;

/// For a fleet that picks its victims.
pub(super) fn shrink(facts: &Facts, surplus: &mut Surplus, steering: &mut Steering) -> Result<(), Obstacle> {
    let by = amount(facts, surplus)?;
    lower_if_safe(facts, surplus, by, steering)
}

/// For a fleet whose live workers are released by name.
pub(super) fn cancel_launches(facts: &Facts, surplus: &mut Surplus, steering: &mut Steering) -> Result<(), Obstacle> {
    let Facts { fleet, census, .. } = facts;
    let unlaunched = surplus.size - census.live;
    // Where the last worker goes first, a missing one need not be the last.
    if unlaunched.is_zero() || (fleet.victims == Victims::Last && census.live.any()) {
        return Ok(());
    }
    let due = if surplus.over_limit.any() { surplus.due.unwrap_or_default() } else { surplus.due? };
    let by = due.max(surplus.over_limit).min(unlaunched);
    let all_are_protected = census.unprotected.is_zero() && fleet.controls.as_ref().is_some_and(|it| it.protects_new);
    if all_are_protected && by.any() {
        lower(surplus, by, false, steering);
        return Ok(());
    }
    lower_if_safe(facts, surplus, by, steering)
}

/// By how many the size of a fleet that picks its victims should fall.
pub(super) fn amount(facts: &Facts, surplus: &Surplus) -> Result<Workers, Obstacle> {
    let Surplus { size, over_limit, due, .. } = *surplus;
    if size.is_zero() {
        return Ok(Workers::ZERO);
    }
    let useless = surplus.useless.min(facts.census.not_working_within(size));
    let due = if (over_limit + useless).any() { due.unwrap_or_default() } else { due? };
    let harmless = (size - facts.census.live) + dispensable(facts, surplus.keep);
    if (due + useless).any() && (harmless + over_limit).is_zero() {
        return Err(Obstacle::Booting);
    }
    Ok((due + useless).min(harmless).max(over_limit).min(size))
}

/// How many live workers the fleet may end and still have `keep` that are ready, whichever it picks.
fn dispensable(facts: &Facts, keep: Workers) -> Workers {
    if keep.is_zero() {
        return facts.census.live;
    }
    if facts.fleet.victims != Victims::Last {
        return facts.census.ready - keep;
    }
    let ready = facts.live_members().zip(1..).filter(|(member, _)| member.status == Status::Ready);
    let up_to_last_kept = ready.take(keep.0 as usize).last().map_or(0, |(_, position)| position);
    facts.census.live - Workers(up_to_last_kept)
}

/// Any worker may be the one that goes, so the proof must hold for all.
fn lower_if_safe(facts: &Facts, surplus: &mut Surplus, by: Workers, steering: &mut Steering) -> Result<(), Obstacle> {
    if by.is_zero() {
        return Ok(());
    }
    let if_quiet = facts.idle_proof != IdleProof::SelfProtected && evidence::proof_for_all(facts)? == Proof::Quiet;
    if if_quiet {
        facts.fleet.workers.iter().try_for_each(evidence::cpu_is_idle)?;
    }
    lower(surplus, by, if_quiet, steering);
    Ok(())
}

pub(super) fn lower(surplus: &mut Surplus, by: Workers, if_quiet: bool, steering: &mut Steering) {
    let from = surplus.size;
    surplus.size -= by;
    surplus.over_limit -= by;
    surplus.due = surplus.due.map(|due| due - by);
    steering.actions.push(Action::Resize { from: from.0, to: surplus.size.0, if_quiet });
    steering.reasons.push(Reason::Shrunk { by });
}
