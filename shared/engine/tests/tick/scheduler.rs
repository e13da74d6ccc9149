//! When groups tick, by the wall clock and under a deadline. The interval is 10 s, and the clock starts on a multiple.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::join_all;
use headcount_engine::*;
use headcount_protocol::Report;
use headcount_store::AgentBook;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::rig::Rig;

struct Tick {
    began_s: u64,
    report: PoolReport,
}

struct Log {
    start: Instant,
    ticks: Mutex<Vec<Tick>>,
    may_tick_for: Duration,
}

#[async_trait]
impl TickHooks for Log {
    async fn may_tick(&self) -> bool {
        self.start.elapsed() < self.may_tick_for
    }

    async fn ticked(&self, _: &Group, reports: Vec<PoolReport>, took: Duration) {
        let began_s = (self.start.elapsed() - took).as_secs();
        self.ticks.lock().unwrap().extend(reports.into_iter().map(|report| Tick { began_s, report }));
    }
}

impl Log {
    fn new() -> Self {
        Self { start: Instant::now(), ticks: Mutex::default(), may_tick_for: Duration::MAX }
    }

    async fn run_and_stop_after(self, engine: Engine, stop_s: u64) -> Self {
        let engine = Arc::new(engine);
        let stop = CancellationToken::new();
        let scheduler = Scheduler::until_stopped(Arc::clone(&engine), stop.clone());
        let ticks = join_all(engine.groups().iter().map(|group| scheduler.run(group, &self)));
        tokio::join!(ticks, async {
            sleep(seconds(stop_s)).await;
            stop.cancel();
        });
        self
    }

    async fn run_until(self, engine: Engine, deadline: Deadline) -> Self {
        let engine = Arc::new(engine);
        let scheduler = Scheduler::until(Arc::clone(&engine), deadline);
        join_all(engine.groups().iter().map(|group| scheduler.run(group, &self))).await;
        self
    }

    /// The seconds at which the pool's ticks began.
    fn starts(&self, pool: &str) -> Vec<u64> {
        self.ticks.lock().unwrap().iter().filter(|tick| tick.report.pool == pool).map(|tick| tick.began_s).collect()
    }

    fn report(&self, index: usize) -> String {
        self.ticks.lock().unwrap()[index].report.to_string()
    }
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn deadline_in(end_s: u64) -> Deadline {
    Deadline { began: Instant::now(), end: Instant::now() + seconds(end_s), once: false }
}

#[tokio::test(start_paused = true)]
async fn a_daemon_ticks_at_once_and_then_by_the_wall_clock_until_it_is_stopped() {
    let rig = Rig::new(&[("p", 1, "")]);
    sleep(seconds(7)).await;
    let log = Log::new().run_and_stop_after(rig.engine(), 25).await;
    assert_eq!(log.starts("p"), [0, 3, 13, 23]);
    assert_eq!(log.start.elapsed(), seconds(25));
}

#[tokio::test(start_paused = true)]
async fn a_timer_that_fires_just_early_does_not_tick_twice() {
    let rig = Rig::new(&[("p", 1, "")]);
    // Nothing takes time in a tick that finds its state damaged.
    let damage = headcount_store::Update::default().set("state", Some(&"damaged"));
    rig.store.update("pool#custom p", &damage).await.unwrap();
    sleep(Duration::from_millis(9_998)).await;
    assert_eq!(Log::new().run_and_stop_after(rig.engine(), 15).await.starts("p"), [0, 10]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_pool_skips_what_it_missed_delays_no_other_and_finishes_its_last_tick() {
    let rig = Rig::new(&[("slow", 1, ""), ("quick", 1, "")]);
    rig.site("slow").hangs = true;
    let log = Log::new().run_and_stop_after(rig.engine(), 25).await;
    assert_eq!(log.starts("quick"), [0, 10, 20]);
    assert_eq!(log.starts("slow"), [0, 20]);
    assert_eq!(log.start.elapsed(), seconds(20) + CALL_TIMEOUT);
}

#[tokio::test(start_paused = true)]
async fn only_a_pool_in_a_handshake_is_hurried() {
    let rig = Rig::new(&[("draining", 2, "workers = 'agent'\nrelease = 'when-idle'"), ("steady", 1, "")]);
    for key in ["draining/w1", "draining/w2"] {
        let report = Report { at: rig.clock.now(), slots: 1, busy: Some(0), ..Report::default() };
        AgentBook(rig.store.clone()).report(key, &report).await.unwrap();
    }
    let log = Log::new().run_until(rig.engine(), deadline_in(15)).await;
    assert_eq!(log.starts("draining"), [0, 2, 4, 6, 8, 10]);
    assert_eq!(log.starts("steady"), [0, 10]);
}

#[tokio::test(start_paused = true)]
async fn a_panic_fails_one_tick_and_the_pool_is_steered_again_when_its_lease_ends() {
    let rig = Rig::new(&[("p", 1, "")]);
    rig.site("p").panics = true;
    rig.waiting("p", 50);
    let log = Log::new().run_and_stop_after(rig.engine(), 65).await;
    assert!(log.report(0).contains("a back end panicked"), "{}", log.report(0));
    assert_eq!(rig.site("p").calls, ["resize 5"]);
}

#[tokio::test(start_paused = true)]
async fn slow_ticks_make_way_in_a_daemon_but_not_under_a_deadline() {
    let names: Vec<String> = (0..=GROUPS_AT_ONCE).map(|index| format!("p{index:03}")).collect();
    let rig = Rig::new(&Vec::from_iter(names.iter().map(|name| (name.as_str(), 1, ""))));
    for name in &names {
        rig.site(name).hangs = true;
    }
    let last = &names[GROUPS_AT_ONCE];
    assert_eq!(Log::new().run_and_stop_after(rig.engine(), 5).await.starts(last), [2]);
    let once = Deadline { once: true, ..deadline_in(55) };
    assert_eq!(Log::new().run_until(rig.engine(), once).await.starts(last), [CALL_TIMEOUT.as_secs()]);
}

#[tokio::test(start_paused = true)]
async fn a_run_counts_intervals_from_its_beginning_and_begins_no_tick_near_its_end() {
    for (end_s, once, starts) in [(34, false, &[0, 9, 19, 29][..]), (33, false, &[0, 9, 19]), (34, true, &[0])] {
        let rig = Rig::new(&[("p", 1, "")]);
        sleep(seconds(3)).await;
        let deadline = Deadline { once, ..deadline_in(end_s) };
        sleep(seconds(1)).await;
        assert_eq!(Log::new().run_until(rig.engine(), deadline).await.starts("p"), starts, "{end_s} s, {once}");
    }
}

#[tokio::test(start_paused = true)]
async fn no_action_begins_just_before_the_deadline() {
    let rig = Rig::new(&[("p", 1, "")]);
    rig.waiting("p", 50);
    let log = Log::new().run_until(rig.engine(), deadline_in(2)).await;
    assert!(log.report(0).contains("ran out of time"), "{}", log.report(0));
    assert_eq!(rig.site("p").calls, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_tick_that_is_still_waiting_at_the_deadline_is_dropped() {
    let rig = Rig::new(&[("p", 1, "")]);
    rig.site("p").hangs = true;
    let log = Log::new().run_until(rig.engine(), deadline_in(8)).await;
    assert_eq!(log.starts("p"), [0; 0]);
    assert_eq!(log.start.elapsed(), seconds(8));
}

#[tokio::test(start_paused = true)]
async fn the_program_can_end_a_schedule() {
    let rig = Rig::new(&[("p", 1, "")]);
    let log = Log { may_tick_for: seconds(15), ..Log::new() }.run_until(rig.engine(), deadline_in(55)).await;
    assert_eq!(log.starts("p"), [0, 10]);
}
