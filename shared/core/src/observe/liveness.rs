//! Tells by the scaler's own clock whether an agent is alive, and for how long a worker has not been up.
//!
//! An agent is alive while the time on its report keeps changing, whatever that time says. To keep the state small, a
//! report is followed only while its time is far from ours, or it could be taken for that of a later worker with
//! the same id.

use std::collections::BTreeMap;
use std::time::Duration;

use headcount_protocol::{Report, SILENT_AFTER};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::clock::NEAR;
use crate::model::spec::Pool;
use crate::model::time::{apart, since};
use crate::model::{FleetReading, Victims, Worker, WorkerId, WorkerState};

/// The most workers in each list, so that the state fits in one item. Further reports are judged by their own time,
/// and further boots are timed once there is room.
const MOST_FOLLOWED: usize = 500;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Liveness {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    followed: BTreeMap<WorkerId, Followed>,
    /// The live workers that are not up and were not just launched, each with the Unix second since which that is so.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    down_since: BTreeMap<WorkerId, i64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Followed {
    /// The time on the report.
    stamp: Timestamp,
    /// Our time when that was new.
    heard: Timestamp,
    launched: Option<Timestamp>,
    /// No change of the report has shown that this life of the worker wrote it.
    is_inherited: bool,
}

impl Liveness {
    /// `has_records`: each worker that is up should have a report.
    pub fn observe(
        &mut self,
        pool: &Pool,
        fleet: &FleetReading,
        has_records: bool,
        boot_time: Duration,
        last_tick: Option<Timestamp>,
        now: Timestamp,
    ) {
        self.follow_reports(fleet, last_tick, now);

        // Most boots are over within this time of the launch, and so need not be remembered.
        let long_boot = (2 * boot_time).min(pool.boot_deadline / 2);
        let known = std::mem::take(&mut self.down_since);
        for worker in fleet.live_workers() {
            let has_reported = !has_records || self.own_report(worker).is_some();
            let is_up = worker.state == WorkerState::InService && has_reported;
            if is_up || is_young(worker, long_boot, now) || self.down_since.len() >= MOST_FOLLOWED {
                continue;
            }
            let first_down = || went_down(worker, long_boot, last_tick.unwrap_or(now), now).as_second();
            let began = known.get(&worker.id).copied().unwrap_or_else(first_down);
            // A later launch is a new life. One in our future says only that the clocks differ.
            let launched = worker.launched.filter(|&at| at <= now).map_or(began, Timestamp::as_second);
            self.down_since.insert(worker.id.clone(), began.max(launched).min(now.as_second()));
        }
    }

    fn follow_reports(&mut self, fleet: &FleetReading, last_tick: Option<Timestamp>, now: Timestamp) {
        let ids_come_back = fleet.victims == Victims::Last;
        let mut known = std::mem::take(&mut self.followed);
        for worker in &fleet.workers {
            let entry = follow(worker, known.remove(&worker.id), ids_come_back, last_tick, now);
            if let Some(entry) = entry.filter(|_| self.followed.len() < MOST_FOLLOWED) {
                self.followed.insert(worker.id.clone(), entry);
            }
        }
        // The report of a worker that has just gone would look fresh to the next one with its id.
        let just_gone = known.into_iter().filter(|(_, entry)| ids_come_back && apart(entry.heard, now) < SILENT_AFTER);
        self.followed.extend(just_gone.take(MOST_FOLLOWED - self.followed.len()));
    }

    /// The worker's report, unless an earlier worker with its id left it.
    #[inline]
    pub fn own_report<'a>(&self, worker: &'a Worker) -> Option<&'a Report> {
        let is_inherited = self.followed.get(&worker.id).is_some_and(|entry| entry.is_inherited);
        worker.agent.report.as_ref().filter(|_| !is_inherited)
    }

    /// Whether its agent has reported, and has then not been heard from for too long.
    #[inline]
    pub fn is_silent(&self, worker: &Worker, now: Timestamp) -> bool {
        let Some(report) = &worker.agent.report else { return false };
        match self.followed.get(&worker.id) {
            Some(entry) => entry.stamp == report.at && since(entry.heard, now) > SILENT_AFTER,
            None => apart(report.at, now) > SILENT_AFTER,
        }
    }

    pub fn down_since(&self, worker: &Worker) -> Option<Timestamp> {
        Timestamp::from_second(*self.down_since.get(&worker.id)?).ok()
    }
}

#[inline]
fn is_young(worker: &Worker, long_boot: Duration, at: Timestamp) -> bool {
    worker.launched.is_some_and(|launched| apart(launched, at) < long_boot)
}

/// Since when a worker has been down, when it is first found so.
fn went_down(worker: &Worker, long_boot: Duration, last_tick: Timestamp, now: Timestamp) -> Timestamp {
    match worker.launched {
        Some(launched) if is_young(worker, long_boot, last_tick) => launched,
        Some(launched) if last_tick < launched && launched <= now => launched,
        // At the last tick it was up, or elsewhere, such as in a warm pool. After a gap it may have joined just now.
        _ => last_tick.max(now - long_boot),
    }
}

/// What to remember of the worker's report, if anything.
#[inline]
fn follow(
    worker: &Worker,
    known: Option<Followed>,
    ids_come_back: bool,
    last_tick: Option<Timestamp>,
    now: Timestamp,
) -> Option<Followed> {
    let stamp = worker.agent.report.as_ref()?.at;
    let launched = worker.launched;
    let predates_launch = launched.is_some_and(|launched| stamp < launched);
    let needs_following = apart(stamp, now) > NEAR || predates_launch || ids_come_back;
    let Some(known) = known else {
        // With no tick before, its own time is all that there is to go by. Otherwise it was fresh at that tick.
        let age = if last_tick.is_some() { since(stamp, now).min(2 * NEAR) } else { since(stamp, now) };
        return needs_following.then(|| Followed { stamp, heard: now - age, launched, is_inherited: predates_launch });
    };
    if known.launched != launched {
        Some(Followed { stamp, heard: now, launched, is_inherited: true })
    } else if known.stamp == stamp {
        Some(Followed { heard: known.heard.min(now), ..known })
    } else {
        needs_following.then_some(Followed { stamp, heard: now, launched, is_inherited: false })
    }
}
