//! A worker that knows nothing of Headcount, and reads its queue itself.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use futures::future::{join, join_all};
use headcount_agent_loop::guard::Valve;
use tokio::time::{sleep, timeout};

use crate::scenario::Mode;
use crate::worker::{Machine, Running};

const POLL: Duration = Duration::from_secs(5);
const HOUSEKEEPING: Duration = Duration::from_secs(10);

/// Whether the worker takes jobs. As with a stop signal, a close runs its course before the worker opens again.
#[derive(Clone, Default)]
pub struct Intake {
    is_open: Arc<AtomicBool>,
    jobs: Arc<AtomicU32>,
    finished: Arc<AtomicU32>,
}

impl Intake {
    pub fn open() -> Self {
        Self { is_open: Arc::new(true.into()), ..Self::default() }
    }

    pub fn is_open(&self) -> bool {
        self.is_open.load(Ordering::Relaxed)
    }

    pub fn set_open(&self, is_open: bool) {
        self.is_open.store(is_open, Ordering::Relaxed);
    }

    pub fn finished(&self) -> u64 {
        self.finished.load(Ordering::Relaxed).into()
    }
}

impl Valve for Intake {
    fn stops_the_worker(&self) -> bool {
        true
    }

    fn open(&mut self) -> anyhow::Result<()> {
        if self.jobs.load(Ordering::Relaxed) == 0 {
            self.is_open.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    fn close(&mut self) -> anyhow::Result<bool> {
        self.is_open.store(false, Ordering::Relaxed);
        Ok(self.jobs.load(Ordering::Relaxed) == 0)
    }
}

pub async fn work(machine: Machine, intake: Intake) {
    let pool = &machine.world.scenario.config.pools[&machine.pool];
    let queue = &pool.queues[0].name;
    let slots = join_all((0..pool.slots.0).map(|_| fill_slot(&machine, &intake, queue)));
    join(slots, keep_house(&machine, &intake, queue)).await;
}

async fn keep_house(machine: &Machine, intake: &Intake, queue: &str) {
    if !machine.world.scenario.broker_needs_worker {
        return;
    }
    loop {
        sleep(HOUSEKEEPING).await;
        if intake.is_open() {
            machine.world.lock().queue(queue).restore();
        }
    }
}

async fn fill_slot(machine: &Machine, intake: &Intake, queue: &str) {
    let arrival = Arc::clone(&machine.world.lock().queue(queue).arrival);
    loop {
        match Delivery::take(machine, intake, queue) {
            Some(delivery) => delivery.run().await,
            None => drop(timeout(POLL, arrival.notified()).await),
        }
    }
}

/// A job that this worker has taken. Dropping it before its end is the worker's death.
struct Delivery<'a> {
    machine: &'a Machine,
    intake: &'a Intake,
    queue: &'a str,
    id: u32,
    takes: Duration,
    has_ended: bool,
    _running: Running<'a>,
}

impl<'a> Delivery<'a> {
    fn take(machine: &'a Machine, intake: &'a Intake, queue: &'a str) -> Option<Self> {
        let scenario = &machine.world.scenario;
        let mut cloud = machine.world.lock();
        // A group refuses protection to an instance that it is ending, which then takes no job.
        let can_protect = machine.instance(&mut cloud)?.worker.is_live() || scenario.mode != Mode::SelfProtecting;
        // A framework's jobs and its records are in one broker.
        let is_cut_off = scenario.mode.is_framework() && machine.instance(&mut cloud)?.is_cut_off();
        if !intake.is_open() || !can_protect || is_cut_off {
            return None;
        }
        let id = cloud.queue(queue).take()?;
        let takes = cloud.queue(queue).job(id)?.order.takes;
        let running = Running::begin(machine, &mut cloud, queue, id);
        if scenario.acknowledges_first {
            cloud.queue(queue).remove(id);
            cloud.count("job acknowledged first");
        }
        intake.jobs.fetch_add(1, Ordering::Relaxed);
        Some(Self { machine, intake, queue, id, takes, has_ended: false, _running: running })
    }

    async fn run(mut self) {
        sleep(self.takes).await;
        self.has_ended = true;
        self.intake.finished.fetch_add(1, Ordering::Relaxed);
    }
}

impl Drop for Delivery<'_> {
    fn drop(&mut self) {
        self.intake.jobs.fetch_sub(1, Ordering::Relaxed);
        let mut cloud = self.machine.world.lock();
        let queue = cloud.queue(self.queue);
        if self.has_ended && queue.finish(self.id) {
            queue.remove(self.id);
            cloud.count("job done");
        } else if !self.has_ended && self.machine.world.scenario.broker_needs_worker {
            queue.abandon(self.id);
            cloud.count("job abandoned");
        } else {
            queue.retry(self.id);
        }
    }
}
