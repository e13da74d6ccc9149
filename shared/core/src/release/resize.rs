//! Lowers the desired size: by the whole surplus where the fleet picks its victims, and otherwise by the workers that
//! it has not launched.

use super::{Room, evidence};
use crate::census::Standing;
use crate::situation::Situation;
use crate::spec::WorkerMode;
use crate::{Action, Memory, Obstacle, Plan, Proof, Reason, Victims};

pub(super) fn plan(situation: &Situation, room: &mut Room, by_name: bool, plan: &mut Plan) -> Result<(), Obstacle> {
    let Situation { pool, fleet, census, .. } = situation;
    let by = amount(situation, room, by_name, &plan.memory)?;
    if by == 0 {
        return Ok(());
    }
    let all_protected = by_name && census.unprotected == 0 && fleet.controls.as_ref().is_some_and(|it| it.protects_new);
    let if_quiet = !all_protected
        && pool.workers != WorkerMode::SelfProtecting
        && evidence::for_fleet(situation, &plan.memory.release)? == Proof::Quiet;
    if if_quiet {
        fleet.workers.iter().try_for_each(evidence::cpu_veto)?;
    }
    lower(room, by, if_quiet, plan);
    Ok(())
}

/// By how many the size should fall.
pub(super) fn amount(situation: &Situation, room: &Room, by_name: bool, memory: &Memory) -> Result<u32, Obstacle> {
    let unlaunched = room.size.saturating_sub(situation.census.live);
    let most = if by_name { unlaunched } else { room.size };
    // Where the last worker goes first, a missing one need not be the last.
    let may_end_another = by_name && situation.fleet.victims == Victims::Last && situation.census.live > 0;
    if most == 0 || may_end_another {
        return Ok(0);
    }
    let useless = if by_name { 0 } else { room.useless.min(situation.census.not_working_within(room.size)) };
    let surplus = if room.over + useless > 0 { room.ripe.unwrap_or(0) } else { room.ripe? } + useless;
    let harmless = if by_name { most } else { unlaunched + dispensable(situation, room.keep, memory) };
    if surplus > 0 && harmless + room.over == 0 {
        return Err(Obstacle::Booting);
    }
    Ok(surplus.min(harmless).max(room.over).min(most))
}

/// How many live workers the fleet may end and still have `keep` that are ready, whichever it picks.
fn dispensable(situation: &Situation, keep: u32, memory: &Memory) -> u32 {
    let Situation { fleet, census, .. } = situation;
    if keep == 0 {
        return census.live;
    }
    if fleet.victims != Victims::Last {
        return census.ready.saturating_sub(keep);
    }
    let judge = situation.judge(memory);
    let live = fleet.workers.iter().filter(|worker| worker.is_live());
    let ready = live.zip(1..).filter(|(worker, _)| judge.standing(worker) == Standing::Ready);
    let last_kept = ready.take(keep as usize).last().map_or(0, |(_, position)| position);
    census.live - last_kept
}

pub(super) fn lower(room: &mut Room, by: u32, if_quiet: bool, plan: &mut Plan) {
    plan.actions.push(Action::Resize { from: room.size, to: room.size - by, if_quiet });
    plan.reasons.push(Reason::Shrunk { by });
    room.size -= by;
    room.over = room.over.saturating_sub(by);
    room.ripe = room.ripe.map(|ripe| ripe.saturating_sub(by));
}
