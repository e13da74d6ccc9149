//! Makes each worker's report, and its answer to a drain, from what its processes say.
//!
//! The stored report only notes that the worker has had a process, and since when. One that then loses it is silent.

use std::sync::Arc;
use std::time::Duration;

use headcount_core::redact::quoted;
use headcount_core::spec::{Pool, WorkerMode};
use headcount_core::time::apart;
use headcount_core::{FleetReading, FrameworkReading, Timestamp, Worker, WorkerId};
use headcount_protocol::{Drain, MAX_JOB_STARTS, Phase, Report};

use super::matching::Matched;
use super::memory::FrameworkMemory;
use super::process::{Framework, Process, Roster};

/// A stored report is renewed long before it expires.
const RENEWED_AFTER: Duration = Duration::from_secs(86_400);

/// What one tick has seen of the framework's processes.
#[derive(Clone)]
pub(crate) struct Sighting {
    pub framework: Arc<dyn Framework>,
    pub matched: Matched,
    /// The reports that are missing from the store, or are growing old there.
    pub to_store: Vec<(WorkerId, Report)>,
    finished: Option<u64>,
}

impl Sighting {
    pub fn new(
        framework: Arc<dyn Framework>,
        mut roster: Roster,
        fleet: &FleetReading,
        memory: &FrameworkMemory,
    ) -> Self {
        memory.complete(&mut roster.processes, framework.kind());
        let matched = Matched::new(fleet, roster.processes);
        Self { framework, matched, to_store: Vec::new(), finished: roster.finished }
    }

    /// The fleet's workers must have their stored records.
    pub fn fill_in(
        &mut self,
        pool: &Pool,
        fleet: &mut FleetReading,
        memory: &mut FrameworkMemory,
        now: Timestamp,
    ) -> FrameworkReading {
        let queues = pool.queue_names();
        for worker in &mut fleet.workers {
            let processes = self.matched.on(&worker.id);
            let is_up = processes.iter().any(|process| process.takes_jobs() && process.may_serve(&queues));
            if is_up && let Some(report) = report_to_store(worker, memory, now) {
                worker.agent.report = Some(report.clone());
                self.to_store.push((worker.id.clone(), report));
            }
            let is_draining = worker.agent.drain.is_some();
            if let Some(report) = &mut worker.agent.report {
                describe(report, processes, &queues, is_draining, now);
            }
            let asked = worker.agent.drain.as_mut().filter(|drain| drain.phase == Phase::Asked);
            if let Some(drain) = asked.filter(|_| may_confirm(processes, pool.workers, memory)) {
                drain.phase = Phase::Confirmed;
            }
        }

        // One that we stopped is on a worker that has just gone.
        let strangers = self.matched.strangers(&queues).filter(|process| !memory.stopped.contains_key(&process.id));
        let strangers: Vec<&Process> = strangers.collect();
        FrameworkReading {
            unmatched_host: strangers.first().map(|process| quoted(&process.host)),
            unmatched_may_be_busy: strangers.iter().any(|process| !process.is_idle()),
            finished: self.finished.or_else(|| memory.count_finished(&self.matched)),
        }
    }
}

/// Only the scaler writes such a worker's drain, and its confirmation is worked out anew at each reading.
pub(crate) fn as_stored(drain: Drain) -> Drain {
    if drain.phase == Phase::Confirmed { Drain { phase: Phase::Asked, ..drain } } else { drain }
}

fn report_to_store(worker: &Worker, memory: &FrameworkMemory, now: Timestamp) -> Option<Report> {
    let is_of_this_life = |report: &&Report| worker.launched.is_none_or(|launched| launched <= report.at);
    let ready_at = match worker.agent.report.as_ref().filter(is_of_this_life) {
        Some(stored) if apart(stored.at, now) < RENEWED_AFTER => return None,
        Some(stored) => stored.ready_at,
        // A restart is no boot, and must not be timed as one.
        None if memory.stopped.values().any(|stopped| stopped.worker == worker.id) => Timestamp::UNIX_EPOCH,
        None => now,
    };
    Some(Report { at: now, ready_at, ..Report::default() })
}

/// While no process is heard the report keeps its old time, so that the worker falls silent.
fn describe(report: &mut Report, processes: &[Process], queues: &[&str], is_draining: bool, now: Timestamp) {
    let mut busy = 0_u32;
    for process in processes {
        let Some(activity) = &process.activity else {
            busy = busy.saturating_add(1);
            continue;
        };
        report.at = now;
        busy = busy.saturating_add(activity.running);
        report.job_starts.extend(&activity.job_starts);
        if process.may_serve(queues) && (is_draining || !activity.is_stopped) {
            report.slots = report.slots.saturating_add(activity.slots);
        }
    }
    report.busy = Some(busy);
    report.job_starts.sort();
    report.job_starts.truncate(MAX_JOB_STARTS);
    report.stopping = processes.is_empty() || (!is_draining && processes.iter().all(Process::is_stopped));
}

fn may_confirm(processes: &[Process], kind: WorkerMode, memory: &FrameworkMemory) -> bool {
    let is_safe = |process: &Process| {
        // One that exits would be restarted, so it is stopped only at the last look.
        let is_ready = if kind.exits_when_stopped() { process.is_idle() } else { process.is_drained() };
        is_ready && !memory.may_come_back(process)
    };
    !processes.is_empty() && processes.iter().all(is_safe)
}
