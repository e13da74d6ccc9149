//! Gathers the deletes, or the changes of visibility, that a queue is due into calls of up to ten.

use std::sync::Arc;
use std::time::Duration;

use headcount_protocol::Failure;
use headcount_store::timed;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout_at};

use super::ports::{BATCH, Outcomes};
use super::{JobQueue, Message};

/// A queue whose calls are made in batches.
pub(super) struct Batched {
    pub queue: Arc<dyn JobQueue>,
    deletes: Batcher<Arc<Message>>,
    hides: Batcher<(Arc<Message>, Duration)>,
}

impl Batched {
    pub fn new(queue: Arc<dyn JobQueue>) -> Self {
        Self {
            deletes: Batcher::new(&queue, |queue, entries| async move { queue.delete_all(&entries).await }),
            hides: Batcher::new(&queue, |queue, entries| async move { queue.hide_all(&entries).await }),
            queue,
        }
    }

    /// The call waits at most `linger` for others to join it.
    pub async fn delete(&self, message: &Arc<Message>, linger: Duration) -> Result<(), Failure> {
        self.deletes.call(Arc::clone(message), linger).await
    }

    pub async fn hide(&self, message: &Arc<Message>, span: Duration, linger: Duration) -> Result<(), Failure> {
        self.hides.call((Arc::clone(message), span), linger).await
    }
}

struct Batcher<T>(mpsc::UnboundedSender<Request<T>>);

struct Request<T> {
    entry: T,
    send_by: Instant,
    reply: oneshot::Sender<Result<(), Failure>>,
}

impl<T: Send + 'static> Batcher<T> {
    fn new<F>(queue: &Arc<dyn JobQueue>, send: fn(Arc<dyn JobQueue>, Vec<T>) -> F) -> Self
    where
        F: Future<Output = Result<Outcomes, Failure>> + Send + 'static,
    {
        let (sender, mut requests) = mpsc::unbounded_channel();
        let queue = Arc::clone(queue);
        tokio::spawn(async move {
            while let Some(batch) = gather(&mut requests).await {
                // A renewal that was called off must not undo the hand-back that followed it.
                let wanted = batch.into_iter().filter(|request| !request.reply.is_closed());
                let (entries, replies): (Vec<_>, Vec<_>) = wanted.map(|it| (it.entry, it.reply)).unzip();
                if !entries.is_empty() {
                    tokio::spawn(answer(send(Arc::clone(&queue), entries), replies));
                }
            }
        });
        Self(sender)
    }

    async fn call(&self, entry: T, linger: Duration) -> Result<(), Failure> {
        let (reply, outcome) = oneshot::channel();
        let _ = self.0.send(Request { entry, send_by: Instant::now() + linger, reply });
        outcome.await.unwrap_or_else(|_| Err(Failure::uncertain("the queue's answer left this message out")))
    }
}

/// Waits until a batch is full, or one of its requests is due. `None` once no more can come.
async fn gather<T>(requests: &mut mpsc::UnboundedReceiver<Request<T>>) -> Option<Vec<Request<T>>> {
    let first = requests.recv().await?;
    let mut send_by = first.send_by;
    let mut batch = vec![first];
    while batch.len() < BATCH as usize
        && let Ok(Some(next)) = timeout_at(send_by, requests.recv()).await
    {
        send_by = send_by.min(next.send_by);
        batch.push(next);
    }
    Some(batch)
}

async fn answer(
    call: impl Future<Output = Result<Outcomes, Failure>>,
    replies: Vec<oneshot::Sender<Result<(), Failure>>>,
) {
    let outcomes = timed(call).await.unwrap_or_else(|failure| vec![Err(failure); replies.len()]);
    for (reply, outcome) in replies.into_iter().zip(outcomes) {
        let _ = reply.send(outcome);
    }
}
