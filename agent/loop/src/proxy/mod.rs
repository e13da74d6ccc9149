//! A guard through which the worker reads its queues, so that it sees the jobs and stops intake with no signal.
//!
//! A drain holds the worker's receive calls, and waits for the messages that it has. If nothing leaves a [`Doubt`], the
//! worker is then idle and runs on. Otherwise it is stopped gracefully, as the last step before the confirmation.
//! A worker whose jobs cannot be seen at all is reported, and held to its grants, as under a plain [`Guard`].

mod doubt;
mod ledger;
mod polls;
mod ports;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use headcount_protocol::MAX_JOB_STARTS;
use jiff::Timestamp;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use self::doubt::Doubt;
use self::ledger::Ledger;
use self::polls::{Flow, Polls};
use self::ports::Call;
pub use self::ports::{Delivery, Handle, Polled, Receive, Upstream};
use crate::guard::{CHECK_INTERVAL, Guard, Valve};
use crate::trouble::{Trouble, unlisted};
use crate::{Intake, Orders, Status, Work};

/// A worker that has not polled this long after its start is taken to pass the proxy by.
pub const LOAD_TIME: Duration = Duration::from_secs(120);
/// A worker that does not poll is probably in a job, so its stop waits this long for a poll.
const STOP_PATIENCE: Duration = Duration::from_secs(60);
/// SQS hides no message for longer. Where no stop can settle a doubt about one job, this does.
const LONGEST_JOB: Duration = Duration::from_secs(12 * 3600);

pub struct Settings<U> {
    pub upstream: Arc<U>,
    /// The names of the pool's queues that the worker reads.
    pub queues: Vec<String>,
    /// `None` for a worker that the guard can neither start nor stop.
    pub valve: Option<Box<dyn Valve>>,
    pub slots: u32,
    /// The user's word that the worker deletes a message only when its job is done.
    pub deletes_last: bool,
}

pub struct Proxy<U: Upstream> {
    calls: mpsc::UnboundedReceiver<Call<U>>,
    /// Taken from `calls`, and not yet dealt with.
    call: Option<Call<U>>,
    polls: Polls<U>,
    ledger: Ledger,
    guard: Guard,
    can_stop: bool,
    /// The worker may be older than this guard.
    may_inherit: bool,
    slots: u32,
    deletes_last: bool,
    phase: Phase,
    sight: Sight,
    /// The worker has made a receive call since its last message came or went, or has one open.
    is_asking: bool,
    reads_other_queue: bool,
    /// When intake was closed, for as long as it is.
    closed_at: Option<Instant>,
    /// Intake is closed, and the worker is known to have no job although it runs.
    is_idle: bool,
    is_loading: bool,
    /// The worker runs on after this guard, perhaps with a job. The last report tells the next guard so.
    leaves_doubt: bool,
    started: Instant,
    trouble: Trouble,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Running,
    /// A stop cannot be taken back, so it runs its course.
    Stopping,
    Stopped,
}

/// Whether the worker's polls come through the proxy.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sight {
    Awaited { since: Option<Instant> },
    Polls,
    Bypassed,
}

/// The valve of a worker that is in somebody else's hands.
struct NoValve;

impl Valve for NoValve {
    fn open(&mut self) -> Result<()> {
        Ok(())
    }

    fn close(&mut self) -> Result<bool> {
        Ok(false)
    }
}

impl<U: Upstream> Proxy<U> {
    pub fn new(Settings { upstream, queues, valve, slots, deletes_last }: Settings<U>) -> (Self, Handle<U>) {
        let (sender, calls) = mpsc::unbounded_channel();
        let can_stop = valve.is_some();
        let guard = Guard::new(valve.unwrap_or_else(|| Box::new(NoValve)), queues.clone(), slots);
        let may_inherit = guard.holds_work();
        let proxy = Self {
            calls,
            call: None,
            polls: Polls::new(upstream, queues),
            ledger: Ledger::new(slots, deletes_last),
            guard,
            can_stop,
            may_inherit,
            slots,
            deletes_last,
            phase: if may_inherit { Phase::Running } else { Phase::Stopped },
            sight: Sight::Awaited { since: None },
            is_asking: false,
            reads_other_queue: false,
            closed_at: None,
            is_idle: false,
            is_loading: true,
            leaves_doubt: false,
            started: Instant::now(),
            trouble: Trouble::default(),
        };
        (proxy, Handle(sender))
    }

    fn absorb(&mut self, call: Call<U>, now: Timestamp) {
        match call {
            Call::Receive { receive, answer } => {
                if self.sight != Sight::Polls {
                    tracing::info!("the worker polls through the proxy");
                }
                self.sight = Sight::Polls;
                self.is_asking = true;
                self.polls.park(receive, answer);
            }
            Call::ReceiveElsewhere { .. } if self.is_idle => {}
            Call::ReceiveElsewhere { allow } => self.reads_other_queue |= allow.send(()).is_ok(),
            Call::Deleting { receipt } => self.ledger.deleting(&receipt),
            Call::Deleted { receipt } => {
                self.is_asking &= self.ledger.is_empty() || self.polls.has_callers();
                self.ledger.deleted(&receipt, now);
            }
            Call::Hidden { receipt, span } => self.ledger.hidden(&receipt, span, now),
        }
    }

    fn sees_jobs(&self) -> bool {
        self.sight != Sight::Bypassed && !self.ledger.hides_jobs
    }

    fn doubt(&self, orders: &Orders) -> Option<Doubt> {
        let may_run_on = |since: Instant| self.can_stop || since.elapsed() < LONGEST_JOB;
        Some(match () {
            () if !self.polls.queues.iter().all(|queue| queue.is_polled) => Doubt::NeverPolled,
            () if self.reads_other_queue => Doubt::OtherQueue,
            () if self.ledger.may_delete_first => Doubt::DeletesFirst,
            () if self.ledger.last_lapse().is_some_and(may_run_on) => Doubt::Lapsed,
            () if self.may_inherit && orders.inherits_jobs() && may_run_on(self.started) => Doubt::Inherited,
            () if !self.ledger.is_empty() || !(self.is_asking || self.deletes_last) => Doubt::NotAsking,
            () => return None,
        })
    }

    /// Where the jobs are seen, grants limit the polls and the worker runs on.
    fn grants_let_it_run(&mut self, orders: &Orders) -> bool {
        match self.sight {
            _ if !self.sees_jobs() => self.guard.may_run(orders),
            Sight::Awaited { .. } => self.polls.queues.iter().any(|queue| queue.limit > 0),
            Sight::Polls | Sight::Bypassed => true,
        }
    }

    fn flow(&self, orders: &Orders) -> Flow {
        let has_all_slots = || self.polls.queues.iter().all(|queue| queue.limit >= self.slots);
        match orders.intake {
            _ if self.phase != Phase::Running => Flow::Shut,
            Intake::Stopping => Flow::Shut,
            Intake::Open if self.sees_jobs() || has_all_slots() => Flow::Open,
            Intake::Open | Intake::Undecided | Intake::Draining => Flow::Held,
        }
    }

    /// Whether the worker has worked off all that it was given, as far as its calls show.
    fn has_wound_down(&self) -> bool {
        self.closed_at.is_some() && self.polls.is_quiet() && !self.ledger.has_hidden_messages()
    }

    fn is_out_of_patience(&self) -> bool {
        self.closed_at.is_some_and(|at| at.max(self.ledger.changed_at).elapsed() >= STOP_PATIENCE)
    }

    /// The doubt that stands in the way of a drain, once waiting will not clear it.
    fn lasting_doubt(&self, orders: &Orders) -> Option<Doubt> {
        let is_due = self.is_asking || self.sight != Sight::Polls || self.is_out_of_patience();
        self.doubt(orders).filter(|_| self.has_wound_down() && is_due)
    }

    /// On its way out the agent waits for the jobs that it can see, as `run` does.
    fn is_ready_to_leave(&self, orders: &Orders) -> bool {
        let is_done = self.has_wound_down() && (self.ledger.is_empty() || self.is_out_of_patience());
        orders.evacuate || (orders.hurry && (is_done || !self.sees_jobs()))
    }

    fn steer_worker(&mut self, orders: &Orders) -> Result<()> {
        let is_wanted = orders.intake == Intake::Open && self.grants_let_it_run(orders);
        if self.phase == Phase::Running && self.can_stop && !is_wanted {
            let doubt = self.lasting_doubt(orders);
            if orders.intake == Intake::Open || doubt.is_some() || self.is_ready_to_leave(orders) {
                doubt.iter().for_each(|doubt| tracing::info!("only a stop can show that the worker is idle: {doubt}"));
                self.phase = Phase::Stopping;
            }
        }
        if self.phase == Phase::Stopping {
            self.guard.turn(false, orders)?;
            if !self.guard.holds_work() {
                self.note_stop(orders.now);
            }
        }
        if self.phase == Phase::Stopped && is_wanted {
            self.phase = Phase::Running;
        }
        // A worker that is being drained is still watched, but one that this guard has not started is left as it is.
        let is_started = self.sight != Sight::Awaited { since: None };
        if self.phase == Phase::Running && (is_wanted || (is_started && !self.may_inherit)) {
            match self.guard.turn(true, orders) {
                Ok(()) => self.await_first_poll(),
                // A supervisor may well have signalled the worker along with the agent.
                Err(_) if !is_wanted => self.phase = Phase::Stopping,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn await_first_poll(&mut self) {
        let Sight::Awaited { since } = &mut self.sight else { return };
        if since.get_or_insert_with(Instant::now).elapsed() >= LOAD_TIME {
            tracing::warn!(
                "the worker has not polled through the proxy, so its jobs cannot be seen; \
                 have its SQS client use AWS_ENDPOINT_URL_SQS, and check --queue"
            );
            self.sight = Sight::Bypassed;
        }
    }

    fn note_stop(&mut self, now: Timestamp) {
        self.phase = Phase::Stopped;
        self.hand_all_back(now);
        self.ledger.clear_doubts();
        self.polls.queues.iter_mut().for_each(|queue| queue.is_polled = false);
        self.is_asking = false;
        self.reads_other_queue = false;
        self.may_inherit = false;
        if let Sight::Awaited { since } = &mut self.sight {
            *since = None;
        }
    }

    fn hand_all_back(&mut self, now: Timestamp) {
        for (queue, receipt) in self.ledger.give_up(now) {
            self.polls.hand_back(queue, receipt);
        }
    }

    fn cause_of_trouble(&self, orders: &Orders) -> Option<String> {
        if !self.can_stop
            && orders.intake == Intake::Draining
            && let Some(doubt) = self.lasting_doubt(orders)
        {
            return Some(format!(
                "the worker is not released, as {doubt}; give the guard a COMMAND, or --start and --stop, to stop it with"
            ));
        }
        let mut names = self.polls.queues.iter().map(|queue| queue.name.as_str());
        if !self.sees_jobs() {
            return names.find_map(|name| self.guard.mistake(name, orders));
        }
        let complaints: Option<Vec<String>> = names.map(|name| unlisted(name, orders.grant()?)).collect();
        complaints?.into_iter().next()
    }
}

#[async_trait]
impl<U: Upstream> Work for Proxy<U> {
    fn steer(&mut self, orders: &Orders) -> Result<()> {
        while let Some(call) = self.call.take().or_else(|| self.calls.try_recv().ok()) {
            self.absorb(call, orders.now);
        }
        self.polls.note_grants(orders);
        if self.is_asking {
            self.ledger.sweep(orders.now);
        }
        if self.polls.deliver(self.flow(orders), &mut self.ledger, orders) {
            self.is_asking = self.polls.has_callers();
        }
        if orders.evacuate {
            self.hand_all_back(orders.now);
        }
        let is_closed = matches!(orders.intake, Intake::Draining | Intake::Stopping);
        self.closed_at = is_closed.then(|| self.closed_at.unwrap_or_else(Instant::now));
        if orders.intake != Intake::Undecided {
            self.steer_worker(orders)?;
        }
        self.polls.serve(self.flow(orders), &self.ledger, orders);

        let is_clear = self.has_wound_down() && self.doubt(orders).is_none();
        self.is_idle = self.phase == Phase::Running && is_clear;
        self.is_loading = match self.sight {
            Sight::Awaited { since } => !is_closed && (since.is_some() || orders.grant().is_none()),
            Sight::Polls | Sight::Bypassed => false,
        };
        let is_leaving = !self.can_stop && orders.intake == Intake::Stopping;
        self.leaves_doubt = is_leaving && self.doubt(orders).is_some();
        self.trouble.set(self.cause_of_trouble(orders));
        Ok(())
    }

    /// The agent wakes every few seconds by itself, which is often enough for all but a stop.
    async fn progress(&mut self) {
        let check_at = (self.phase == Phase::Stopping).then(|| Instant::now() + CHECK_INTERVAL);
        let wake_at = check_at.into_iter().chain(self.polls.wake_at).min();
        tokio::select! {
            biased;
            () = self.polls.progress() => {}
            Some(call) = self.calls.recv() => self.call = Some(call),
            Some(()) = async { sleep_until(wake_at?).await; Some(()) } => {}
        }
    }

    fn holds_work(&self) -> bool {
        !(self.is_idle || (self.phase == Phase::Stopped && self.polls.is_quiet()))
    }

    fn may_exit(&self) -> bool {
        if self.can_stop { self.phase == Phase::Stopped && self.polls.is_quiet() } else { self.has_wound_down() }
    }

    fn is_loading(&self) -> bool {
        self.is_loading
    }

    fn idle_for(&self) -> Option<Duration> {
        let could_confirm = self.can_stop || !self.ledger.may_delete_first;
        let looks_idle = self.sight == Sight::Polls && self.sees_jobs() && self.ledger.is_empty();
        (looks_idle && could_confirm).then(|| self.ledger.changed_at.elapsed())
    }

    fn status(&self) -> Status {
        let mut in_use = self.polls.in_use(&self.ledger);
        let may_have_unseen_jobs = self.phase != Phase::Stopped && (self.sight != Sight::Polls || !self.sees_jobs());
        // A job runs on after its message has been handed back.
        if may_have_unseen_jobs || self.phase == Phase::Stopping {
            in_use.values_mut().for_each(|slots| *slots = self.slots.max(*slots));
        }
        let starts = || self.ledger.starts().filter(|_| self.sees_jobs());
        // A stop that takes its time is a job that outlived its message.
        let busy = (starts().count() as u32).max(u32::from(self.phase == Phase::Stopping || self.leaves_doubt));
        Status {
            slots: self.slots,
            busy: self.sees_jobs().then_some(busy),
            job_starts: starts().take(MAX_JOB_STARTS).collect(),
            in_use,
            trouble: self.trouble.get(),
            tally: self.ledger.tally.clone(),
        }
    }
}
