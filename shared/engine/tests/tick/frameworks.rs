//! Workers whose framework is asked who is busy.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use headcount_core::spec::WorkerMode;
use headcount_core::*;
use headcount_engine::*;
use tokio::time::sleep;

use crate::rig::Rig;

/// Its processes do at once what they are told.
struct Scripted {
    kind: WorkerMode,
    /// Each reading takes the first, until one is left.
    rosters: Mutex<Vec<Vec<Process>>>,
    calls: Mutex<Vec<String>>,
}

impl Scripted {
    fn edit(&self, id: &str, edit: impl Fn(&mut Process)) {
        self.rosters.lock().unwrap().iter_mut().flatten().filter(|process| process.id == id).for_each(edit);
    }

    fn set_running(&self, id: &str, jobs: u32) {
        self.edit(id, |process| process.activity.as_mut().unwrap().running = jobs);
    }

    fn remove(&self, id: &str) {
        self.rosters.lock().unwrap()[0].retain(|process| process.id != id);
    }

    fn take_calls(&self) -> Vec<String> {
        std::mem::take(&mut self.calls.lock().unwrap())
    }
}

#[async_trait]
impl Framework for Scripted {
    fn kind(&self) -> WorkerMode {
        self.kind
    }

    async fn roster(&self, _: &[&str]) -> Result<Roster, Failure> {
        let mut rosters = self.rosters.lock().unwrap();
        let processes = if rosters.len() > 1 { rosters.remove(0) } else { rosters[0].clone() };
        Ok(Roster { processes, finished: None })
    }

    async fn stop(&self, process: &Process) -> Result<(), Failure> {
        self.calls.lock().unwrap().push(format!("stop {}", process.id));
        self.edit(&process.id, |process| {
            process.activity.as_mut().unwrap().is_stopped = true;
            process.queues.retain(|_| self.kind != WorkerMode::Celery);
        });
        Ok(())
    }

    async fn resume(&self, process: &Process, queues: &[String]) -> Result<(), Failure> {
        self.calls.lock().unwrap().push(format!("resume {} {}", process.id, queues.join(",")).trim().to_owned());
        if self.kind.stop_is_final() {
            self.remove(&process.id);
        }
        self.edit(&process.id, |process| {
            process.activity.as_mut().unwrap().is_stopped = false;
            process.queues = queues.to_vec();
        });
        Ok(())
    }
}

fn process(id: &str, host: &str, running: u32) -> Process {
    let activity = Some(Activity { slots: 4, running, ..Activity::default() });
    Process { id: id.to_owned(), host: host.to_owned(), pid: Some(7), queues: vec!["p".into(), "q".into()], activity }
}

/// Two workers with a process each, of which the pool needs one.
fn rig(kind: WorkerMode, running: [u32; 2]) -> (Rig, Arc<Scripted>) {
    let rig = Rig::new(&[("p", 2, &format!("workers = '{}'\nslots = 4\nmin = 1", kind.word()))]);
    let processes = vec![process("a", "w1", running[0]), process("b", "W2.internal", running[1])];
    let framework = Arc::new(Scripted { kind, rosters: Mutex::new(vec![processes]), calls: Mutex::default() });
    rig.site("p").framework = Some(framework.clone());
    (rig, framework)
}

#[tokio::test(start_paused = true)]
async fn the_idle_worker_is_stopped_and_then_released_beside_a_busy_one() {
    for kind in WorkerMode::FRAMEWORKS {
        let (rig, framework) = rig(kind, [1, 0]);
        rig.tick().await;
        assert_eq!(rig.site("p").calls, [""; 0], "{kind:?}");
        rig.tick().await;
        assert_eq!(framework.take_calls(), ["stop b"], "{kind:?}");
        assert_eq!(rig.site("p").calls, ["release w2"], "{kind:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_worker_goes_only_once_it_holds_nothing_not_even_a_task_that_it_fetched_ahead() {
    let (rig, framework) = rig(WorkerMode::Celery, [2, 1]);
    rig.tick().await;
    framework.set_running("b", 0);
    framework.edit("b", |process| process.activity.as_mut().unwrap().reserved = 1);
    rig.tick().await;
    assert_eq!(rig.site("p").calls, [""; 0]);
    framework.edit("b", |process| process.activity.as_mut().unwrap().reserved = 0);
    rig.tick().await;
    assert_eq!(rig.site("p").calls, ["release w2"]);
}

#[tokio::test(start_paused = true)]
async fn a_process_that_starts_after_the_decision_saves_its_worker() {
    let (rig, framework) = rig(WorkerMode::Sidekiq, [1, 0]);
    rig.tick().await;
    framework.rosters.lock().unwrap().push(vec![process("a", "w1", 1), process("restarted", "w2", 0)]);
    let report = rig.tick().await;
    assert!(report.to_string().contains("did not release w2: a process may have taken a job"), "{report}");
    assert_eq!(rig.site("p").calls, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn returning_demand_gives_celery_all_its_queues_back() {
    let (rig, framework) = rig(WorkerMode::Celery, [2, 1]);
    rig.tick().await;
    rig.waiting("p", 20);
    rig.tick().await;
    assert_eq!(framework.take_calls(), ["stop b", "resume b p,q"]);
}

#[tokio::test(start_paused = true)]
async fn a_quiet_sidekiq_that_cannot_be_released_is_restarted_once_idle_and_else_replaced() {
    let (rig, framework) = rig(WorkerMode::Sidekiq, [2, 1]);
    rig.tick().await;
    rig.waiting("p", 20);
    rig.tick().await;
    let report = rig.tick().await;
    assert!(report.to_string().contains("1 worker not counted, having stopped taking jobs"), "{report}");
    assert_eq!(framework.take_calls(), ["stop b"], "TERM would cut its job off");

    framework.set_running("b", 0);
    rig.tick().await;
    assert_eq!(framework.take_calls(), ["resume b"]);
    for _ in 0..18 {
        rig.tick().await;
    }
    assert!(rig.site("p").calls.contains(&"release w2".to_owned()), "nothing restarted it");
}

#[tokio::test(start_paused = true)]
async fn a_worker_whose_process_falls_silent_is_never_released() {
    let (rig, framework) = rig(WorkerMode::Celery, [4, 4]);
    rig.tick().await;
    framework.set_running("a", 0);
    framework.remove("b");
    for _ in 0..30 {
        rig.tick().await;
    }
    assert!(rig.tick().await.to_string().contains("a silent worker may be busy"));
    assert!(!rig.site("p").calls.contains(&"release w2".to_owned()));
}

#[tokio::test(start_paused = true)]
async fn workers_that_match_no_process_go_only_while_all_is_quiet() {
    let (rig, framework) = rig(WorkerMode::Celery, [1, 0]);
    framework.edit("a", |process| process.host = "node-7".to_owned());
    framework.edit("b", |process| process.host = "node-8".to_owned());
    for _ in 0..20 {
        let report = rig.tick().await;
        assert!(
            report.to_string().contains("no worker has the host name of a process, such as \"node-7\""),
            "{report}"
        );
    }
    assert_eq!(rig.site("p").calls, [""; 0], "the queue is empty, as Celery has acknowledged its task");
    framework.set_running("a", 0);
    rig.tick().await;
    assert_eq!(rig.site("p").calls.len(), 1);
    assert_eq!(framework.take_calls(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn no_process_is_left_stopped_by_a_pause_other_workers_or_uninstall() {
    for way in ["pause", "other workers", "uninstall"] {
        let (mut rig, framework) = rig(WorkerMode::Celery, [2, 1]);
        rig.tick().await;
        let engine = rig.engine();
        let connected = engine.pools().next().unwrap();
        match way {
            "pause" => {
                PoolBook::new(rig.store.clone(), &connected.pool).set_pause(Some(Pause::default())).await.unwrap()
            }
            "uninstall" => drop(engine.leave(connected).await.unwrap()),
            _ => {
                let pool = connected.pool.edited(|pool| pool.workers = WorkerMode::Unknown).unwrap();
                rig.config.pools.insert("p".to_owned(), pool);
            }
        }
        if way != "uninstall" {
            sleep(Duration::from_secs(300)).await;
            rig.tick().await;
        }
        assert_eq!(framework.take_calls(), ["stop b", "resume b p,q"], "{way}");
    }
}

#[tokio::test(start_paused = true)]
async fn uninstall_waits_for_a_quiet_sidekiqs_job() {
    let (rig, framework) = rig(WorkerMode::Sidekiq, [2, 1]);
    rig.tick().await;
    let engine = rig.engine();
    let connected = engine.pools().next().unwrap();
    assert_eq!(engine.leave(connected).await.unwrap_err().kind, FailureKind::NotYet);
    framework.set_running("b", 0);
    engine.leave(connected).await.unwrap();
    assert_eq!(framework.take_calls(), ["stop b", "resume b"]);
}

#[test]
fn a_process_is_matched_by_host_name_and_where_workers_share_a_host_by_pid() {
    let worker = |id: &str, host: &str, process_ids: &[u32]| Worker {
        id: id.into(),
        host_names: vec![host.to_owned()],
        process_ids: process_ids.to_vec(),
        ..Worker::default()
    };
    let workers = vec![
        worker("i-1", "ip-10-0-0-1", &[]),
        worker("worker.1", "", &[]),
        worker("p1", "box", &[6]),
        worker("p2", "box", &[7, 8]),
        worker("twin-a", "node", &[]),
        worker("twin-b", "node", &[]),
    ];
    let fleet = FleetReading { workers, ..FleetReading::default() };
    for (host, expected) in [
        ("IP-10-0-0-1.ec2.internal", Some("i-1")),
        ("ip-10-0-0-11", None),
        ("worker.1", Some("worker.1")),
        ("worker.10", None),
        ("box", Some("p2")),
        ("node", None),
        ("", None),
    ] {
        let matched = Matched::new(&fleet, vec![process("a", host, 0)]);
        assert_eq!(matched.by_worker.keys().next().map(|id| &**id), expected, "{host}");
    }
}
