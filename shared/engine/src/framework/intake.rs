//! Stops the processes of each worker that is draining, and leaves no other process stopped.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{StreamExt, stream};
use headcount_core::time::since;
use headcount_core::{Action, Failure, FleetReading, Timestamp, WorkerId};
use headcount_protocol::{Drain, SETTLE_TIME};
use headcount_store::{AgentBook, agent_key, timed};
use tokio::time::Instant;

use super::memory::{FrameworkMemory, Stopped};
use super::process::Process;
use super::reports::Sighting;
use crate::report::{Effect, Outcome};

const CALLS_AT_ONCE: usize = 8;
/// A process shows that it has stopped within this time of being told.
const STOP_SHOWS: Duration = Duration::from_secs(30);

/// The calls that bring the processes into line with their workers' drains.
#[derive(Default)]
pub(crate) struct Intake {
    calls: Vec<Call>,
    /// A process that must take jobs again cannot be told so yet.
    pub is_waiting: bool,
}

struct Call {
    worker: WorkerId,
    process: Process,
    what: What,
}

enum What {
    Stop,
    Resume {
        queues: Vec<String>,
        was_in_doubt: bool,
    },
    /// `is_last`: the worker has no other process, and so boots anew.
    Restart {
        is_last: bool,
    },
}

impl Intake {
    /// Takes it that `actions` will succeed. The memory must be saved before the calls are made.
    pub fn plan(
        sighting: &Sighting,
        fleet: &FleetReading,
        actions: &[Action],
        memory: &mut FrameworkMemory,
        now: Timestamp,
    ) -> Self {
        let mut drains: BTreeMap<&WorkerId, Option<Drain>> =
            fleet.workers.iter().map(|worker| (&worker.id, worker.agent.drain)).collect();
        for action in actions {
            if let Action::Drain { worker, swap } = action {
                drains.insert(worker, swap.to);
            }
        }
        let mut intake = Self::default();
        for worker in &fleet.workers {
            let Some(drain) = drains[&worker.id] else { continue };
            let came_up_later = worker.agent.report.as_ref().is_none_or(|report| report.ready_at > drain.at);
            // It may have the id of a worker that we ended, and that one's drain.
            if !(drain.is_unsettled(now) && came_up_later) {
                intake.stop(&worker.id, sighting, memory, now);
            }
        }
        let surely_past = memory.begin_tick(now);
        for (id, mut stopped) in std::mem::take(&mut memory.stopped) {
            let process = sighting.matched.all().find(|process| process.id == id);
            let drain = drains.get(&stopped.worker);
            if process.is_none_or(|process| process.activity.is_none()) {
                stopped.unheard_at = Some(now);
            }
            let has_passed = |span: Duration, at: Timestamp| since(at, surely_past) >= span;
            stopped.resume_sent.take_if(|sent| has_passed(SETTLE_TIME, *sent));
            // A stop may still be on its way, and a stale reading may lack a worker that is still there.
            let is_settled = has_passed(SETTLE_TIME, stopped.wanted_at);
            let is_kept = match process {
                _ if drain.map_or(!is_settled, Option::is_some) => true,
                // It may come back stopped, unless another has taken its place.
                None => {
                    let has_successor = sighting.matched.on(&stopped.worker).iter().any(Process::takes_jobs);
                    drain.is_some() && !(has_successor && is_settled)
                }
                Some(process) if stopped.is_undone(process) => {
                    intake.is_waiting |= since(stopped.wanted_at, now) < STOP_SHOWS;
                    let is_just_back = stopped.unheard_at.is_some_and(|at| !has_passed(STOP_SHOWS, at));
                    !is_settled || is_just_back || stopped.resume_sent.is_some()
                }
                Some(process) => {
                    intake.resume(process, &mut stopped, sighting, now);
                    drain.is_some() || (process.activity.is_some() && !stopped.is_restarting)
                }
            };
            if is_kept {
                memory.stopped.insert(id, stopped);
            }
        }
        intake
    }

    fn stop(&mut self, worker: &WorkerId, sighting: &Sighting, memory: &mut FrameworkMemory, now: Timestamp) {
        let processes = sighting.matched.on(worker);
        let is_left_to_last_look =
            sighting.framework.kind().exits_when_stopped() && processes.iter().all(Process::is_idle);
        for process in processes {
            let stopped = memory.stopped.entry(process.id.clone()).or_insert_with(|| Stopped {
                worker: worker.clone(),
                host: process.host.clone(),
                pid: process.pid,
                queues: Vec::new(),
                wanted_at: now,
                unheard_at: None,
                resume_sent: None,
                is_restarting: false,
            });
            stopped.worker = worker.clone();
            stopped.wanted_at = now;
            stopped.queues.extend(process.queues.iter().cloned());
            stopped.queues.sort();
            stopped.queues.dedup();
            if process.takes_jobs() && !is_left_to_last_look {
                self.calls.push(Call { worker: worker.clone(), process: process.clone(), what: What::Stop });
            }
        }
    }

    fn resume(&mut self, process: &Process, stopped: &mut Stopped, sighting: &Sighting, now: Timestamp) {
        let what = if !sighting.framework.kind().stop_is_final() && process.activity.is_some() {
            let was_in_doubt = stopped.resume_sent.replace(now).is_some();
            What::Resume { queues: stopped.queues.clone(), was_in_doubt }
        } else if process.is_drained() {
            stopped.resume_sent = Some(now);
            What::Restart { is_last: sighting.matched.on(&stopped.worker).iter().all(Process::is_drained) }
        } else {
            self.is_waiting |= process.activity.is_some();
            return;
        };
        self.calls.push(Call { worker: stopped.worker.clone(), process: process.clone(), what });
    }

    pub fn has_calls(&self) -> bool {
        !self.calls.is_empty()
    }

    /// Makes the calls, but for workers whose drains did not change as planned. Returns the first failure.
    pub async fn carry_out(
        mut self,
        place: Place<'_>,
        outcomes: &[Outcome],
        memory: &mut FrameworkMemory,
        deadline: Instant,
    ) -> Result<(), Failure> {
        for Outcome { action, .. } in outcomes.iter().filter(|outcome| outcome.result != Effect::Done) {
            if let Action::Drain { worker, .. } = action {
                self.calls.retain(|call| call.worker != *worker);
            }
        }
        let calls: Vec<_> = self.calls.iter().map(|call| place.make(call, deadline)).collect();
        let results: Vec<Result<(), Failure>> = stream::iter(calls).buffered(CALLS_AT_ONCE).collect().await;
        for (call, result) in self.calls.iter().zip(&results) {
            let Some(stopped) = memory.stopped.get_mut(&call.process.id).filter(|_| result.is_ok()) else { continue };
            match call.what {
                What::Resume { was_in_doubt: false, .. } => stopped.resume_sent = None,
                What::Restart { .. } => stopped.is_restarting = true,
                What::Stop | What::Resume { .. } => {}
            }
        }
        results.into_iter().collect()
    }
}

/// Where the calls go.
#[derive(Clone, Copy)]
pub(crate) struct Place<'a> {
    pub sighting: &'a Sighting,
    pub records: &'a AgentBook,
    pub pool: &'a str,
    pub key_prefix: Option<&'a str>,
}

impl Place<'_> {
    async fn make(self, Call { worker, process, what }: &Call, deadline: Instant) -> Result<(), Failure> {
        let framework = &self.sighting.framework;
        if Instant::now() > deadline {
            return Err(Failure::not_yet("the tick ran out of time before every process had been told"));
        }
        let told = match what {
            What::Stop => timed(framework.stop(process)).await,
            What::Resume { queues, .. } => timed(framework.resume(process, queues)).await,
            What::Restart { is_last } => {
                if *is_last {
                    // Should nothing restart it, the worker is then replaced as one that never came up.
                    self.records.forget_report(&self.key(worker)).await?;
                }
                timed(framework.resume(process, &[])).await
            }
        };
        let verb = if matches!(what, What::Stop) { "stop taking jobs" } else { "take jobs again" };
        told.map_err(|failure| failure.after(format_args!("worker {worker} could not be told to {verb}: ")))
    }

    /// Notes in the store which workers have come up.
    pub async fn store_reports(self) -> Result<(), Failure> {
        let writes: Vec<_> = (self.sighting.to_store.iter())
            .map(|(worker, report)| async move { self.records.report(&self.key(worker), report).await.map(drop) })
            .collect();
        let results: Vec<Result<(), Failure>> = stream::iter(writes).buffered(CALLS_AT_ONCE).collect().await;
        results.into_iter().collect()
    }

    fn key(self, worker: &str) -> String {
        agent_key(self.pool, self.key_prefix, worker)
    }
}
