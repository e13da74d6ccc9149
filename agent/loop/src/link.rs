//! The agent's calls to the store, one at a time: heartbeats, swaps of the drain cell, and the pool's terms.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use headcount_protocol::time::after;
use headcount_protocol::{
    AgentRecord, Allowance, DRAIN_EXPIRY, Failure, FailureKind, Gate, Grant, Holding, Phase, Report, SETTLE_TIME, Swap,
    Tally,
};
use headcount_store::{AgentBook, CALL_TIMEOUT, Store, timed};
use jiff::Timestamp;
use tokio::time::{Instant, sleep_until, timeout};

use crate::backoff::Backoff;
use crate::work::UNRESTRICTED;
use crate::{Intake, Status, Work};

pub const HEARTBEAT: Duration = Duration::from_secs(10);
/// While a drain is young it may well be cancelled, and the worker should be back at work soon after.
const DRAIN_HEARTBEAT: Duration = Duration::from_secs(2);
const YOUNG_DRAIN: Duration = Duration::from_secs(120);
/// How long the answer that there is no table is believed. One may appear, and its scaler must hear of our jobs.
const NO_TABLE_TTL: Duration = Duration::from_secs(90);

/// A worker's place in a pool.
#[derive(Clone)]
pub struct Membership {
    pub store: Arc<dyn Store>,
    pub pool: String,
    /// The key of the worker's record: see [`headcount_store::agent_key`].
    pub key: String,
    /// Ask to be retired after being idle for this long.
    pub retire_after: Option<Duration>,
}

pub(crate) struct Situation<'a> {
    pub work: &'a dyn Work,
    pub now: Timestamp,
    pub exempt: bool,
    pub stopping: bool,
}

enum Reply {
    Former(AgentRecord),
    Reported { record: AgentRecord, grant: u64 },
    Swapped(AgentRecord),
    Terms(Option<bool>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Terms {
    Unread,
    /// No scaler steers a pool of this name.
    Absent,
    Published,
}

#[derive(Clone, Copy)]
struct NoTable {
    since: Instant,
    last_heard: Instant,
}

pub(crate) struct Link {
    member: Membership,
    gate: Gate,
    started: Instant,
    ready_at: Timestamp,
    /// No agent has yet seen this worker's program ready.
    loading: bool,
    inherits_jobs: bool,
    /// What earlier agents on this worker did. `None` until the record has been read.
    former: Option<Tally>,
    /// The grant serial in the last report that was written. `None` before the first, and once the table is gone.
    reported: Option<u64>,
    terms: Terms,
    terms_due: bool,
    no_table: Option<NoTable>,
    /// When the drain cell last changed between empty and filled.
    drain_edge: Instant,
    committed_since: Option<Instant>,
    /// Offers to retire that came to nothing.
    refusals: u32,
    call: Option<BoxFuture<'static, Result<Reply, Failure>>>,
    last_beat: Instant,
    beat_due: bool,
    retry_at: Option<Instant>,
    backoff: Backoff,
}

impl Link {
    pub fn new(member: Membership, now: Timestamp, seed: u64) -> Self {
        let started = Instant::now();
        Self {
            member,
            gate: Gate::default(),
            started,
            ready_at: now,
            loading: true,
            inherits_jobs: false,
            former: None,
            reported: None,
            terms: Terms::Unread,
            terms_due: true,
            no_table: None,
            drain_edge: started,
            committed_since: None,
            refusals: 0,
            call: None,
            last_beat: started,
            beat_due: true,
            retry_at: None,
            backoff: Backoff::new(HEARTBEAT, seed),
        }
    }

    pub fn intake(&self) -> Intake {
        let terms_known = self.terms != Terms::Unread || !self.gate.needs_terms();
        match self.gate.drain() {
            Some(_) => Intake::Draining,
            None if self.is_unsteered() || (self.gate.is_open() && terms_known) => Intake::Open,
            None => Intake::Undecided,
        }
    }

    pub fn allowance(&self, queue: &str, now: Timestamp, ahead: Duration) -> Allowance {
        if self.is_unsteered() {
            return UNRESTRICTED;
        }
        self.gate.allowance(queue, after(now, ahead), self.started.elapsed() + ahead)
    }

    pub fn grant(&self) -> Option<&Grant> {
        self.gate.grant()
    }

    pub fn inherits_jobs(&self) -> bool {
        self.inherits_jobs
    }

    /// Zero while a heartbeat that has only just been sent is on its way.
    pub fn until_heartbeat(&self) -> Duration {
        if self.call.is_some() && self.last_beat.elapsed() < Duration::from_secs(1) {
            return Duration::ZERO;
        }
        let until = self.next_beat().saturating_duration_since(Instant::now());
        if self.retry_at.is_some() { HEARTBEAT } else { until }
    }

    /// Begins the next call, if one is due and none is in flight.
    pub fn steer(&mut self, situation: &Situation) {
        let now = Instant::now();
        if self.loading && !situation.work.is_loading() {
            self.loading = false;
            self.ready_at = situation.now;
            self.beat_due = true;
        }
        if self.call.is_some() || self.retry_at.is_some_and(|at| now < at) {
            return;
        }
        self.retry_at = None;
        let book = AgentBook(Arc::clone(&self.member.store));
        let key = self.member.key.clone();
        let grant = self.gate.grant_serial();
        if self.former.is_none() {
            self.begin(async move { Ok(Reply::Former(book.read(&[key]).await?.pop().unwrap_or_default())) });
        } else if self.beat_due || now >= self.next_beat() || self.reported != Some(grant) {
            self.last_beat = now;
            self.beat_due = false;
            self.terms_due = true;
            let report = self.report(situation);
            self.begin(async move { Ok(Reply::Reported { record: book.report(&key, &report).await?, grant }) });
        } else if let Some(swap) = self.next_swap(situation) {
            self.begin(async move { Ok(Reply::Swapped(book.swap(&key, swap).await?.1)) });
        } else if self.terms_due && self.terms_matter(situation) {
            let pool = self.member.pool.clone();
            self.begin(async move { book.needs_grant(&pool).await.map(Reply::Terms) });
        } else {
            self.backoff.reset();
        }
    }

    /// Waits for the call in flight, or until the next is due. It loses nothing when it is cancelled.
    pub async fn progress(&mut self) {
        let Some(call) = &mut self.call else {
            return sleep_until(self.retry_at.unwrap_or_else(|| self.next_beat())).await;
        };
        let reply = call.await;
        self.call = None;
        match reply {
            Ok(reply) => self.absorb(reply),
            Err(failure) => self.failed(&failure),
        }
    }

    /// Tries once to leave a last report, and to confirm a drain that is waiting.
    pub async fn sign_off(&mut self, work: &mut impl Work, now: Timestamp, exempt: bool) {
        self.beat_due = true;
        self.retry_at = None;
        let calls = async move {
            loop {
                self.steer(&Situation { work, now, exempt, stopping: true });
                if self.call.is_none() {
                    break;
                }
                self.progress().await;
            }
        };
        if timeout(CALL_TIMEOUT, calls).await.is_err() {
            tracing::warn!("the last report could not be written in time");
        }
    }

    fn begin(&mut self, call: impl Future<Output = Result<Reply, Failure>> + Send + 'static) {
        self.call = Some(Box::pin(timed(call)));
    }

    fn next_beat(&self) -> Instant {
        let young_drain = self.gate.drain().is_some() && self.drain_edge.elapsed() < YOUNG_DRAIN;
        self.last_beat + if young_drain { DRAIN_HEARTBEAT } else { HEARTBEAT }
    }

    fn is_unsteered(&self) -> bool {
        self.reported.is_none() && self.no_table.is_some_and(|gone| gone.last_heard.elapsed() < NO_TABLE_TTL)
    }

    fn commit_is_old(&self) -> bool {
        self.committed_since.is_some_and(|since| since.elapsed() > DRAIN_EXPIRY)
    }

    /// The terms also say whether there is a scaler, which matters to a worker that waits for one or may offer to retire.
    fn terms_matter(&self, situation: &Situation) -> bool {
        let may_offer = self.member.retire_after.is_some() && situation.work.idle_for().is_some();
        self.gate.needs_terms() || self.terms == Terms::Absent || self.commit_is_old() || may_offer
    }

    fn report(&self, situation: &Situation) -> Report {
        let Status { slots, busy, job_starts, in_use, trouble, mut tally } = situation.work.status();
        self.former.iter().for_each(|former| tally.add(former));
        let Situation { now: at, exempt, stopping, .. } = *situation;
        let Self { ready_at, loading, .. } = *self;
        let grant = self.gate.grant_serial();
        Report { at, ready_at, loading, slots, busy, job_starts, exempt, stopping, trouble, grant, in_use, tally }
    }

    fn next_swap(&self, situation: &Situation) -> Option<Swap> {
        if self.commit_is_old() && self.terms == Terms::Absent {
            // The scaler was removed, and its terminate call can no longer land. Nobody else will free this worker.
            return Some(Swap { from: self.gate.drain(), to: None });
        }
        // An offer stops intake until it is answered, so a worker that is needed makes ever fewer of them.
        let patience = self.member.retire_after.map(|idle| idle.saturating_mul(1 << self.refusals.min(4)));
        let idle = situation.work.idle_for().map(|idle| idle.min(self.drain_edge.elapsed()));
        let wants_to_retire = idle.zip(patience).is_some_and(|(idle, patience)| idle >= patience)
            && self.terms != Terms::Absent
            && !situation.stopping;
        let holding = Holding { work: situation.work.holds_work(), exempt: situation.exempt, wants_to_retire };
        self.gate.next_swap(holding, situation.now, self.started.elapsed())
    }

    fn absorb(&mut self, reply: Reply) {
        match reply {
            Reply::Former(record) => {
                if let Some(report) = record.report.as_ref().filter(|report| !report.loading) {
                    self.ready_at = report.ready_at;
                    self.loading = false;
                }
                self.inherits_jobs = record.report.as_ref().is_some_and(|last| !last.stopping || last.busy != Some(0));
                self.former = Some(record.report.map(|report| report.tally).unwrap_or_default());
            }
            Reply::Reported { record, grant } => {
                self.reported = Some(grant);
                self.no_table = None;
                self.saw(&record);
            }
            Reply::Swapped(record) => self.saw(&record),
            Reply::Terms(needs_grant) => {
                if needs_grant.is_none() && self.terms != Terms::Absent {
                    let pool = &self.member.pool;
                    tracing::warn!("no scaler steers a pool named {pool:?}; working unrestricted until one does");
                }
                self.terms = if needs_grant.is_some() { Terms::Published } else { Terms::Absent };
                self.terms_due = false;
                self.gate.saw_terms(needs_grant.unwrap_or(false));
            }
        }
    }

    fn saw(&mut self, record: &AgentRecord) {
        let before = self.gate.drain();
        let now = Instant::now();
        if before.is_some() != record.drain.is_some() {
            self.drain_edge = now;
            self.refusals += u32::from(before.is_some_and(|drain| drain.volunteer));
        }
        if before != record.drain {
            let phase = record.drain.map(|drain| drain.phase);
            self.committed_since = (phase == Some(Phase::Committed)).then_some(now);
            tracing::info!(drain = ?phase, "the handshake moved on");
        }
        if record.grant.is_some() {
            self.terms = Terms::Unread;
        }
        self.gate.saw(record, self.started.elapsed());
    }

    fn failed(&mut self, failure: &Failure) {
        let now = Instant::now();
        self.retry_at = Some(now + self.backoff.next_pause());
        self.beat_due = true;
        if failure.kind != FailureKind::Missing {
            tracing::warn!(%failure, "the pool's state could not be reached; trying again");
            return;
        }
        if self.no_table.is_none() {
            tracing::warn!(%failure, "the pool has no state, so no scaler steers this worker; trying again");
        }
        let since = self.no_table.map_or(now, |gone| gone.since);
        self.no_table = Some(NoTable { since, last_heard: now });
        // A drain or a grant binds until the scaler's last call has had time to land.
        if now - since >= SETTLE_TIME {
            self.gate = Gate::default();
            self.reported = None;
            self.terms = Terms::Unread;
            self.committed_since = None;
        }
    }
}
