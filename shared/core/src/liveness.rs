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

use crate::spec::Pool;
use crate::time::{apart, since};
use crate::{FleetReading, Victims, Worker, WorkerId, WorkerState};

/// A report whose time is this near to ours is fresh, and from a clock that is about right.
pub(crate) const NEAR: Duration = Duration::from_secs(60);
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
    /// Takes in a reading whose workers have their records, if the pool has agents.
    pub fn observe(
        &mut self,
        pool: &Pool,
        fleet: &FleetReading,
        boot_time: Duration,
        last_tick: Option<Timestamp>,
        now: Timestamp,
    ) {
        let mut followed = std::mem::take(&mut self.followed);
        let ids_come_back = fleet.victims == Victims::Last;
        let down_since = std::mem::take(&mut self.down_since);
        // Most boots are over within this time of the launch, and so need not be remembered.
        let usual_boot = (2 * boot_time).min(pool.boot_deadline / 2);
        for worker in &fleet.workers {
            let report = worker.agent.report.as_ref();
            let known = followed.remove(&worker.id);
            let entry = report.and_then(|report| follow(worker, report, known, ids_come_back, last_tick, now));
            if let Some(entry) = entry.filter(|_| self.followed.len() < MOST_FOLLOWED) {
                self.followed.insert(worker.id.clone(), entry);
            }
            if !worker.is_live() || self.is_up(worker, pool.has_agents()) || self.down_since.len() >= MOST_FOLLOWED {
                continue;
            }
            let was_young_at = |at: Timestamp| worker.launched.filter(|&launched| apart(launched, at) < usual_boot);
            if was_young_at(now).is_some() {
                continue;
            }
            // At the last tick it was young, or up, or elsewhere, such as in a warm pool, however old its launch.
            // After a gap it may have joined just now.
            let last_tick = last_tick.unwrap_or(now);
            let is_new = |launched: &Timestamp| *launched > last_tick && *launched <= now;
            let launch = was_young_at(last_tick).or(worker.launched.filter(is_new));
            let began = launch.unwrap_or(last_tick.max(now - usual_boot)).as_second();
            let began = down_since.get(&worker.id).copied().unwrap_or(began);
            // A later launch is a new life. One in our future says only that the clocks differ.
            let launched = worker.launched.filter(|&at| at <= now).map_or(began, Timestamp::as_second);
            self.down_since.insert(worker.id.clone(), began.max(launched).min(now.as_second()));
        }
        // The report of a worker that has just gone would look fresh to the next one with its id.
        let just_gone =
            followed.into_iter().filter(|(_, entry)| ids_come_back && apart(entry.heard, now) < SILENT_AFTER);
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

    /// The report of an agent that is alive on this worker now.
    #[inline]
    pub fn fresh_report<'a>(&self, worker: &'a Worker, now: Timestamp) -> Option<&'a Report> {
        self.own_report(worker).filter(|_| !self.is_silent(worker, now))
    }

    #[inline]
    pub fn is_up(&self, worker: &Worker, agents: bool) -> bool {
        worker.state == WorkerState::InService && (!agents || self.own_report(worker).is_some())
    }

    pub fn down_since(&self, worker: &Worker) -> Option<Timestamp> {
        Timestamp::from_second(*self.down_since.get(&worker.id)?).ok()
    }
}

/// What to remember of this report, if anything.
fn follow(
    worker: &Worker,
    report: &Report,
    known: Option<Followed>,
    ids_come_back: bool,
    last_tick: Option<Timestamp>,
    now: Timestamp,
) -> Option<Followed> {
    let (stamp, launched) = (report.at, worker.launched);
    let predates_launch = launched.is_some_and(|launched| stamp < launched);
    let is_odd = apart(stamp, now) > NEAR || predates_launch || ids_come_back;
    let Some(known) = known else {
        // With no tick before, its own time is all that there is to go by. Otherwise it was fresh at that tick.
        let age = if last_tick.is_some() { since(stamp, now).min(2 * NEAR) } else { since(stamp, now) };
        return is_odd.then(|| Followed { stamp, heard: now - age, launched, is_inherited: predates_launch });
    };
    if known.launched != launched {
        Some(Followed { stamp, heard: now, launched, is_inherited: true })
    } else if known.stamp == stamp {
        Some(Followed { heard: known.heard.min(now), ..known })
    } else {
        is_odd.then_some(Followed { stamp, heard: now, launched, is_inherited: false })
    }
}
