//! What the proxy needs of the queue service, and how the worker's calls reach it.

use std::time::Duration;

use async_trait::async_trait;
use headcount_protocol::Failure;
use jiff::Timestamp;
use tokio::sync::{mpsc, oneshot};

/// The real queues, each known by its place in [`Settings::queues`](super::Settings::queues).
#[async_trait]
pub trait Upstream: Send + Sync + 'static {
    /// The worker's receive call, and the service's answer to it. The proxy looks into neither.
    type Request: Send + Sync;
    type Reply: Send;

    /// Makes the worker's call, but for at most `most` messages and with this wait.
    async fn receive(&self, request: &Self::Request, most: u32, wait: Duration) -> Polled<Self::Reply>;

    /// Makes a message visible at once.
    async fn hand_back(&self, queue: usize, receipt: &str) -> Result<(), Failure>;
}

/// A reply that is an error has no deliveries.
pub struct Polled<R> {
    pub reply: R,
    pub deliveries: Vec<Delivery>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Delivery {
    pub receipt: String,
    pub sent: Option<Timestamp>,
    /// Counting this one.
    pub receives: u32,
    /// The queue's `DelaySeconds`.
    pub delay: Duration,
    /// It is a Celery task. By default Celery deletes one as it starts it, and polls on while it runs.
    pub is_celery: bool,
}

/// A receive call, with the queue's defaults filled in.
pub struct Receive<Q> {
    pub queue: usize,
    pub most: u32,
    pub wait: Duration,
    pub visibility: Duration,
    pub request: Q,
}

pub(super) enum Call<U: Upstream> {
    Receive { receive: Receive<U::Request>, answer: oneshot::Sender<U::Reply> },
    ReceiveElsewhere { allow: oneshot::Sender<()> },
    Deleting { receipt: String },
    Deleted { receipt: String },
    Hidden { receipt: String, span: Duration },
}

/// Where whatever serves the worker brings its calls.
pub struct Handle<U: Upstream>(pub(super) mpsc::UnboundedSender<Call<U>>);

impl<U: Upstream> Clone for Handle<U> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<U: Upstream> Handle<U> {
    /// `None` is to be answered as an empty queue. Dropping the future means that the worker has hung up.
    pub async fn receive(&self, receive: Receive<U::Request>) -> Option<U::Reply> {
        let (answer, answered) = oneshot::channel();
        self.tell(Call::Receive { receive, answer });
        answered.await.ok()
    }

    /// Whether a receive from a queue that is not the pool's may be passed on. It may not once the worker has been
    /// found idle for a drain.
    pub async fn may_receive_elsewhere(&self) -> bool {
        let (allow, allowed) = oneshot::channel();
        self.tell(Call::ReceiveElsewhere { allow });
        allowed.await.is_ok()
    }

    /// The worker has asked for a delete, which has yet to be passed on.
    pub fn deleting(&self, receipt: String) {
        self.tell(Call::Deleting { receipt });
    }

    /// The service has taken the delete.
    pub fn deleted(&self, receipt: String) {
        self.tell(Call::Deleted { receipt });
    }

    /// The service has hidden the message for `span` from now. Zero is the worker handing it back.
    pub fn hidden(&self, receipt: String, span: Duration) {
        self.tell(Call::Hidden { receipt, span });
    }

    fn tell(&self, call: Call<U>) {
        // It fails only as the agent exits.
        let _ = self.0.send(call);
    }
}
