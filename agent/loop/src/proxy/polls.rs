//! The worker's receive calls: each is held until its queue is open to it, and then made in short upstream polls.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use backon::Retryable;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use headcount_store::timed;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::ledger::Ledger;
use super::{Polled, Receive, Upstream};
use crate::backoff::jittered;
use crate::{Intake, Orders};

/// SQS counts waits in whole seconds. It is also the least time for which a call is held, so that a worker which short
/// polls does not spin.
const SECOND: Duration = Duration::from_secs(1);
const HALF_SECOND: Duration = Duration::from_millis(500);
/// A poll that has not answered this long after its wait is taken for lost.
const POLL_SLACK: Duration = Duration::from_secs(15);
/// A queue that has brought nothing for this long has no claim to its share.
const CLAIM_TTL: Duration = Duration::from_secs(45);
const HAND_BACK_RETRIES: usize = 3;

pub(super) struct Polls<U: Upstream> {
    upstream: Arc<U>,
    pub queues: Vec<Queue>,
    parked: Vec<Caller<U>>,
    in_flight: FuturesUnordered<BoxFuture<'static, Arrival<U>>>,
    arrived: Vec<Arrival<U>>,
    hand_backs: FuturesUnordered<BoxFuture<'static, ()>>,
    /// When the next parked call is to be answered.
    pub wake_at: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Queue {
    pub name: String,
    /// The last lane that a grant put it in. Its jobs count there even after the lane has closed.
    pub lane: Option<Arc<str>>,
    pub limit: u32,
    /// The worker has polled it since it last started.
    pub is_polled: bool,
    /// What the polls in flight may bring.
    promised: u32,
    /// When its last poll ended, if that brought messages.
    delivered_at: Option<Instant>,
}

struct Caller<U: Upstream> {
    receive: Receive<U::Request>,
    answer: oneshot::Sender<U::Reply>,
    came: Instant,
}

struct Arrival<U: Upstream> {
    caller: Caller<U>,
    most: u32,
    /// The poll ran for all its wait, so it was not cut short by an error.
    ran_out: bool,
    polled: Option<Polled<U::Reply>>,
}

/// What becomes of the worker's calls.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Flow {
    Open,
    /// No poll begins. What one in flight brings is delivered, as handing it back would count toward its dead-letter limit.
    Held,
    /// The worker is stopping: its calls are answered soon, and nothing is delivered.
    Shut,
}

impl<U: Upstream> Caller<U> {
    fn wait_left(&self) -> Duration {
        let left = self.receive.wait.saturating_sub(self.came.elapsed());
        Duration::from_secs((left + HALF_SECOND).as_secs())
    }
}

impl<U: Upstream> Polls<U> {
    pub fn new(upstream: Arc<U>, names: Vec<String>) -> Self {
        Self {
            upstream,
            queues: names.into_iter().map(|name| Queue { name, ..Queue::default() }).collect(),
            parked: Vec::new(),
            in_flight: FuturesUnordered::new(),
            arrived: Vec::new(),
            hand_backs: FuturesUnordered::new(),
            wake_at: None,
        }
    }

    pub fn park(&mut self, receive: Receive<U::Request>, answer: oneshot::Sender<U::Reply>) {
        self.queues[receive.queue].is_polled = true;
        self.parked.push(Caller { receive, answer, came: Instant::now() });
    }

    pub fn has_callers(&self) -> bool {
        !self.parked.is_empty() || !self.in_flight.is_empty()
    }

    /// Whether no message is on its way to the worker, or back to its queue.
    pub fn is_quiet(&self) -> bool {
        self.in_flight.is_empty() && self.arrived.is_empty() && self.hand_backs.is_empty()
    }

    /// It loses nothing when it is cancelled.
    pub async fn progress(&mut self) {
        tokio::select! {
            biased;
            Some(arrival) = self.in_flight.next() => self.arrived.push(arrival),
            Some(()) = self.hand_backs.next() => {}
            else => std::future::pending().await,
        }
    }

    pub fn note_grants(&mut self, orders: &Orders) {
        for queue in &mut self.queues {
            let allowance = orders.allowance(&queue.name, Duration::ZERO);
            queue.limit = allowance.limit;
            queue.lane = allowance.lane.or(queue.lane.take());
        }
    }

    /// Passes on what the polls have brought. Returns whether the worker got a message.
    pub fn deliver(&mut self, flow: Flow, ledger: &mut Ledger, orders: &Orders) -> bool {
        let mut has_delivered = false;
        for Arrival { caller, most, ran_out, polled } in std::mem::take(&mut self.arrived) {
            let Receive { queue, visibility, .. } = caller.receive;
            self.queues[queue].promised -= most;
            let Some(Polled { reply, deliveries }) = polled else { continue };
            self.queues[queue].delivered_at = (!deliveries.is_empty()).then(Instant::now);
            if deliveries.is_empty() && ran_out && !caller.wait_left().is_zero() {
                self.parked.push(caller);
                continue;
            }
            let room = self.queues[queue].limit.saturating_sub(self.lane_use(queue, ledger));
            let is_welcome = flow != Flow::Shut && deliveries.len() <= room as usize;
            let is_taken = (is_welcome || deliveries.is_empty()) && caller.answer.send(reply).is_ok();
            for delivery in deliveries {
                if is_taken {
                    ledger.deliver(queue, delivery, visibility, orders.now);
                    has_delivered = true;
                } else {
                    self.hand_back(queue, delivery.receipt);
                }
            }
        }
        has_delivered
    }

    /// Begins a poll for each parked call that may have one, and answers those whose wait is over.
    pub fn serve(&mut self, flow: Flow, ledger: &Ledger, orders: &Orders) {
        // A worker that polls its queues in turn must not be kept from the open ones.
        let is_brief = flow == Flow::Shut || (orders.intake == Intake::Open && self.queues.len() > 1);
        let answer_at = |caller: &Caller<U>| match is_brief {
            true => caller.came + SECOND,
            false => caller.came + caller.receive.wait.max(SECOND),
        };
        for caller in std::mem::take(&mut self.parked) {
            if caller.answer.is_closed() {
                continue;
            }
            let room = if flow == Flow::Open { self.room(caller.receive.queue, ledger, orders) } else { 0 };
            if room > 0 {
                self.begin(caller, room, orders);
            } else if Instant::now() < answer_at(&caller) {
                self.parked.push(caller);
            }
        }
        self.wake_at = self.parked.iter().map(answer_at).min();
    }

    /// A poll is never abandoned, as the service may already have taken a message for it.
    fn begin(&mut self, caller: Caller<U>, room: u32, orders: &Orders) {
        let queue = &mut self.queues[caller.receive.queue];
        let most = caller.receive.most.min(room);
        let mut wait = caller.wait_left().min(orders.long_poll());
        // A poll that outlived its period could only bring a message that must go back.
        while wait > SECOND && orders.allowance(&queue.name, wait).limit == 0 {
            wait -= SECOND;
        }
        queue.promised += most;
        let upstream = Arc::clone(&self.upstream);
        self.in_flight.push(Box::pin(async move {
            let began = Instant::now();
            let polled = timeout(wait + POLL_SLACK, upstream.receive(&caller.receive.request, most, wait)).await.ok();
            Arrival { caller, most, ran_out: began.elapsed() + HALF_SECOND >= wait, polled }
        }));
    }

    pub fn hand_back(&mut self, queue: usize, receipt: String) {
        tracing::info!(queue = self.queues[queue].name, "handing a message back");
        let upstream = Arc::clone(&self.upstream);
        let hand_back = async move {
            let retries = jittered(2 * SECOND).with_max_times(HAND_BACK_RETRIES).with_jitter_seed(queue as u64);
            if let Err(failure) = (|| timed(upstream.hand_back(queue, &receipt))).retry(retries).await {
                tracing::warn!(%failure, "the message will come back only when its visibility timeout ends");
            }
        };
        self.hand_backs.push(hand_back.boxed());
    }

    /// By lane: the messages that the worker holds, and those that its polls may bring.
    pub fn in_use(&self, ledger: &Ledger) -> BTreeMap<Arc<str>, u32> {
        let of_lane = |(index, queue): (usize, &Queue)| Some((queue.lane.clone()?, self.lane_use(index, ledger)));
        self.queues.iter().enumerate().filter_map(of_lane).collect()
    }

    /// How many messages a poll may bring. A lane borrows beyond its share only while no other has a claim to its own.
    fn room(&self, queue: usize, ledger: &Ledger, orders: &Orders) -> u32 {
        let share = |index: usize| orders.allowance(&self.queues[index].name, Duration::ZERO).share;
        let has_claim = |other: usize| {
            self.queues[other].lane != self.queues[queue].lane
                && self.queues[other].delivered_at.is_some_and(|at| at.elapsed() < CLAIM_TTL)
                && self.lane_use(other, ledger) < share(other)
        };
        let most = if (0..self.queues.len()).any(has_claim) { share(queue) } else { self.queues[queue].limit };
        most.saturating_sub(self.lane_use(queue, ledger))
    }

    fn lane_use(&self, queue: usize, ledger: &Ledger) -> u32 {
        let in_lane = self.queues.iter().enumerate().filter(|(_, other)| other.lane == self.queues[queue].lane);
        in_lane.map(|(index, other)| ledger.held_from(index) + other.promised).sum()
    }
}
