//! Which queue gets the free slots next, and for how long. Pure.
//!
//! A poll holds its slots until it ends, because a message that arrived with no slot for it would have to go back and
//! lose one of its receives. So a poll is long only where nobody else could want those slots. Short jobs are the
//! exception: a slot is never far off, so they are taken in full batches.

use std::cmp::Reverse;
use std::time::Duration;

use headcount_protocol::Allowance;

use super::ports::BATCH;

/// The shortest wait for which SQS asks all its servers, so that an empty answer means an empty queue.
pub(super) const PROBE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone)]
pub(super) struct QueueView {
    pub allowance: Allowance,
    /// Slots that run its jobs, or are promised to its polls or to messages on hand.
    pub in_use: u32,
    pub polls: u32,
    pub promised: u32,
    pub fifo: bool,
    /// How many of its polls may run side by side.
    pub width: u32,
    /// See [`Pace::read_ahead`](super::pace::Pace::read_ahead).
    pub read_ahead: Option<u32>,
    pub polled_ago: Duration,
    /// `None` if it may have messages.
    pub empty_ago: Option<Duration>,
    pub paused: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Poll {
    pub queue: usize,
    pub slots: u32,
    pub wait: Duration,
}

/// How long an empty queue goes unasked while another has work, so that probes take about a tenth of the worker.
pub(super) fn rest(queues: usize, slots: u32) -> Duration {
    (9 * PROBE * queues.saturating_sub(1) as u32 / slots.max(1)).clamp(PROBE, 30 * PROBE)
}

/// An open queue, with the numbers of its lane.
struct Open<'a> {
    index: usize,
    view: &'a QueueView,
    lane_use: u32,
    share: u32,
    /// What the lane may still take.
    room: u32,
}

impl Open<'_> {
    fn has_work(&self) -> bool {
        self.view.empty_ago.is_none()
    }

    /// Slots that come free during a poll wait for the next, so that short jobs are received in batches.
    fn may_poll(&self) -> bool {
        let QueueView { polls, promised, fifo, width, .. } = *self.view;
        let are_full = if fifo { polls < width } else { promised == polls * BATCH };
        polls == 0 || (self.has_work() && are_full)
    }

    fn owed(&self) -> u32 {
        self.share.saturating_sub(self.lane_use)
    }

    fn shares_lane(&self, other: &Self) -> bool {
        self.index == other.index || same_lane(self.view, other.view)
    }
}

fn same_lane(one: &QueueView, other: &QueueView) -> bool {
    one.allowance.lane.is_some() && one.allowance.lane == other.allowance.lane
}

pub(super) fn next_poll(views: &[QueueView], slots: u32, long_poll: Duration) -> Option<Poll> {
    // Beside other queues, this would leave no free slot with which to ask them.
    if let [only] = views
        && let Some(ahead) = only.read_ahead
        && only.empty_ago.is_none()
    {
        let has_room = only.in_use < slots + ahead && only.polls < only.width && !only.paused;
        return has_room.then_some(Poll { queue: 0, slots: BATCH, wait: long_poll });
    }
    let free = slots.checked_sub(views.iter().map(|view| view.in_use).sum()).filter(|&free| free > 0)?;
    let open: Vec<Open> = (0..views.len()).filter_map(|index| open(views, index, slots)).collect();
    let with_work = open.iter().filter(|queue| queue.has_work() && queue.room > 0).count() as u32;
    let rest = if with_work > 0 { rest(views.len(), slots) } else { Duration::ZERO };
    let is_due = |queue: &&Open| match queue.view.empty_ago {
        Some(ago) => queue.may_poll() && ago >= rest,
        None => queue.may_poll() || queue.owed() > 0,
    };
    let next = open.iter().filter(|queue| queue.room > 0).filter(is_due).min_by_key(|queue| {
        // With no work anywhere, shares do not matter, and the queues take turns.
        let fill = u64::from(queue.lane_use) * 1000 / u64::from(queue.share.max(1));
        ((with_work > 0).then_some((queue.owed() == 0, fill)), Reverse(queue.view.polled_ago))
    })?;
    if !next.may_poll() {
        // The slots are its share, and are kept for it.
        return None;
    }
    let (wanted, wait) = match next.owed() {
        _ if open.len() == 1 => (free, long_poll),
        _ if !next.has_work() => {
            (1, if with_work == 0 && blocks_nobody(next, &open, slots, free) { long_poll } else { PROBE })
        }
        0 => (free.div_ceil(with_work), PROBE),
        owed => (owed, PROBE),
    };
    if next.view.read_ahead.is_some() && next.has_work() && with_work == 1 {
        return Some(Poll { queue: next.index, slots: BATCH, wait });
    }
    // A FIFO batch may hold several messages of one group. Taken singly, the queue itself keeps them in order, and
    // none loses a receive when an earlier one fails.
    let batch = if next.view.fifo { 1 } else { BATCH };
    Some(Poll { queue: next.index, slots: wanted.min(free).min(next.room).min(batch), wait })
}

fn open(views: &[QueueView], index: usize, slots: u32) -> Option<Open<'_>> {
    let view = &views[index];
    let Allowance { lane, share, limit } = &view.allowance;
    let (lane_use, share) = match lane {
        Some(_) => (views.iter().filter(|other| same_lane(view, other)).map(|other| other.in_use).sum(), *share),
        // With no grant, the queues share alike.
        None => (view.in_use, slots / views.len() as u32),
    };
    (*limit > 0 && !view.paused).then(|| Open { index, view, lane_use, share, room: limit.saturating_sub(lane_use) })
}

/// Whether one slot can wait on `queue` for long, and leave the other lanes their shares and each queue a slot to ask with.
fn blocks_nobody(queue: &Open, open: &[Open], slots: u32, free: u32) -> bool {
    let unasked = || open.iter().filter(|other| other.view.polls == 0 && other.room > 0);
    let first_of_lane = |one: &&Open| !open.iter().any(|other| other.index < one.index && other.shares_lane(one));
    let others = open.iter().filter(first_of_lane).filter(|other| !other.shares_lane(queue));
    let unclaimed = others.fold(slots, |left, other| left.saturating_sub(other.share));
    queue.lane_use < queue.share.max(unclaimed)
        && unasked().count() as u32 <= free
        && unasked().filter(|other| other.shares_lane(queue)).count() as u32 <= queue.room
}
