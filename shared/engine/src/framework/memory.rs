//! What is remembered of a framework's processes from one tick to the next.

use std::collections::BTreeMap;

use headcount_core::spec::WorkerMode;
use headcount_core::{Timestamp, WorkerId};
use serde::{Deserialize, Serialize};

use super::matching::Matched;
use super::process::{Activity, Process};

/// Beyond this many processes their jobs are not added up, so that the state fits in one item.
const MOST_COUNTED: usize = 1000;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct FrameworkMemory {
    /// The processes that we may have told to stop, by id. Each is written down before it is told.
    pub(super) stopped: BTreeMap<String, Stopped>,
    /// The last tick at which there were any.
    last_tick: Option<Timestamp>,
    /// Each process's own count of the jobs that it has ended, and all that they have ever added up to.
    counts: BTreeMap<String, u64>,
    finished: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Stopped {
    pub worker: WorkerId,
    pub host: String,
    pub pid: Option<u32>,
    /// A process that is stopped may no longer say which they were.
    pub queues: Vec<String>,
    /// The last tick at which its worker was draining.
    pub wanted_at: Timestamp,
    pub unheard_at: Option<Timestamp>,
    /// When it was last told to resume, if that got no answer.
    pub resume_sent: Option<Timestamp>,
    /// It has been let go, to be started afresh.
    pub is_restarting: bool,
}

impl Stopped {
    /// Whether the process takes jobs from all its queues.
    pub fn is_undone(&self, process: &Process) -> bool {
        process.takes_jobs() && self.queues.iter().all(|queue| process.queues.contains(queue))
    }
}

impl FrameworkMemory {
    /// Returns a time that two ticks agree has come, as one tick's clock may be far ahead. No later stored time is believed.
    pub(super) fn begin_tick(&mut self, now: Timestamp) -> Timestamp {
        for stopped in self.stopped.values_mut() {
            for at in
                [&mut stopped.wanted_at].into_iter().chain(&mut stopped.unheard_at).chain(&mut stopped.resume_sent)
            {
                *at = now.min(*at);
            }
        }
        let last_tick = std::mem::replace(&mut self.last_tick, (!self.stopped.is_empty()).then_some(now));
        last_tick.map_or(Timestamp::MIN, |last_tick| last_tick.min(now))
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn has_stopped_any(&self) -> bool {
        !self.stopped.is_empty()
    }

    /// Whether a call of ours may yet have the process, or its successor, take jobs again.
    pub(super) fn may_come_back(&self, process: &Process) -> bool {
        self.stopped.get(&process.id).is_some_and(|stopped| stopped.resume_sent.is_some() || stopped.is_restarting)
    }

    /// Adds what only we know of the processes that we stopped.
    pub(super) fn complete(&self, processes: &mut Vec<Process>, kind: WorkerMode) {
        for (id, stopped) in &self.stopped {
            let Stopped { host, pid, queues, is_restarting, .. } = stopped.clone();
            match processes.iter_mut().find(|process| process.id == *id) {
                Some(process) if process.host.is_empty() => *process = Process { host, pid, queues, ..process.clone() },
                Some(process) if process.queues.is_empty() => process.queues = queues,
                None if kind.exits_when_stopped() && !is_restarting => {
                    let activity = Some(Activity { is_stopped: true, ..Activity::default() });
                    processes.push(Process { id: id.clone(), host, pid, queues, activity });
                }
                _ => {}
            }
        }
    }

    /// The jobs that the fleet's processes have ever ended. It does not fall when one of them goes.
    pub(super) fn count_finished(&mut self, matched: &Matched) -> Option<u64> {
        let before = std::mem::take(&mut self.counts);
        for process in matched.by_worker.values().flatten() {
            let last = before.get(&process.id).copied();
            let Some(count) = finished_by(process, last) else { continue };
            // A process that is new to us may be long at work, and one that has restarted counts from zero.
            let gain = last.map_or(0, |last| count.checked_sub(last).unwrap_or(count));
            self.finished = self.finished.saturating_add(gain);
            self.counts.insert(process.id.clone(), count);
        }
        if self.counts.len() > MOST_COUNTED {
            self.counts.clear();
            return None;
        }
        let all_have_gone = matched.by_worker.is_empty() && self.finished > 0;
        (!self.counts.is_empty() || all_have_gone).then_some(self.finished)
    }
}

/// Celery's count is the jobs begun less those running, read at two moments. So it may dip by a few with no restart.
fn finished_by(process: &Process, last: Option<u64>) -> Option<u64> {
    let Some(Activity { finished: Some(count), slots, .. }) = process.activity else { return last };
    let before_dip = last.filter(|&last| last > count && last - count <= u64::from(slots));
    Some(before_dip.unwrap_or(count))
}
