//! A queue and a fleet of your own: a count of jobs in memory steers a pool of tasks. It needs no server.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use headcount_runtime::{
    Config, Connector, Daemon, Failure, Fleet, FleetExtras, FleetReading, MemoryStore, Queue, QueueExtras,
    QueueReading, async_trait,
};
use tokio::time::sleep;

const CONFIG: &str = r#"
interval = "200ms"

[pools.letters]
queues = [{ kind = "custom", name = "inbox" }]
fleet = { kind = "custom", name = "clerks" }
rule = { kind = "queue-size", items_per_instance = 10 }
min = 0
idle_time = "1s"
workers = "interruptible"   # safe here, as a clerk finishes its letter before it looks whether it is still wanted
"#;

#[derive(Default)]
struct Counts {
    waiting: u64,
    running: u64,
    clerks: u32,
    wanted: u32,
}

#[derive(Clone, Default)]
struct Office(Arc<Mutex<Counts>>);

#[async_trait]
impl Queue for Office {
    async fn read(&self, _: QueueExtras) -> Result<QueueReading, Failure> {
        let counts = self.counts();
        Ok(QueueReading::counts(counts.waiting, counts.running))
    }
}

#[async_trait]
impl Fleet for Office {
    async fn observe(&self, _: FleetExtras) -> Result<FleetReading, Failure> {
        Ok(FleetReading { desired: self.counts().wanted, ..FleetReading::default() })
    }

    async fn resize(&self, to: u32) -> Result<(), Failure> {
        let mut counts = self.counts();
        println!("{} waiting: from {} to {to} clerks", counts.waiting, counts.wanted);
        counts.wanted = to;
        while counts.clerks < to {
            counts.clerks += 1;
            tokio::spawn(self.clone().clerk());
        }
        Ok(())
    }
}

impl Office {
    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.0.lock().expect("nothing panics while it holds the counts")
    }

    async fn clerk(self) {
        while let Some(letters) = self.next_turn() {
            sleep(Duration::from_millis(100)).await;
            self.counts().running -= letters;
        }
    }

    /// Takes one letter, if there is one. `None` sends the clerk home.
    fn next_turn(&self) -> Option<u64> {
        let mut counts = self.counts();
        if counts.clerks > counts.wanted {
            counts.clerks -= 1;
            return None;
        }
        let letters = counts.waiting.min(1);
        counts.waiting -= letters;
        counts.running += letters;
        Some(letters)
    }

    fn is_done(&self) -> bool {
        let counts = self.counts();
        counts.waiting == 0 && counts.clerks == 0
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let office = Office::default();
    office.counts().waiting = 100;

    let connector = Connector::new()
        .with_queue("inbox", Arc::new(office.clone()))
        .with_fleet("clerks", Arc::new(office.clone()))
        .with_store(Arc::new(MemoryStore::default()));
    let headcount = Daemon::start(connector, &Config::parse(CONFIG)?).await?;
    while !office.is_done() {
        sleep(Duration::from_millis(100)).await;
    }
    headcount.stop().await;
    Ok(())
}
