//! An ECS service. moto keeps its desired count, but starts no tasks for it and has no task protection, so those are
//! modelled here from the API reference.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use aws_sdk_ecs::types::ContainerDefinition;
use headcount_core::{FailureKind, Victims, WorkerState};
use headcount_engine::FleetExtras;
use headcount_tests::aws::{Call, Fault};
use serde_json::{Value, json};

use crate::rig::{EAGER, Rig, observe};

async fn with_service(size: i32) -> Rig {
    let mut rig = Rig::bare().await;
    let (ecs, name) = (rig.account.aws.ecs_client(), &rig.name);
    ecs.create_cluster().cluster_name(name).send().await.unwrap();
    let container = ContainerDefinition::builder().name("worker").image("worker").memory(128).build();
    ecs.register_task_definition().family(name).container_definitions(container).send().await.unwrap();
    ecs.create_service()
        .cluster(name)
        .service_name(name)
        .task_definition(name)
        .desired_count(size)
        .send()
        .await
        .unwrap();
    rig.fleet = format!("{{ kind = 'ecs', cluster = '{name}', service = '{name}' }}");
    rig
}

/// The service's scheduler, which keeps the desired count and spares protected tasks.
#[derive(Default)]
pub struct Scheduler {
    desired: usize,
    started: usize,
    /// Each with the end of its protection, in Unix seconds.
    tasks: BTreeMap<String, Option<i64>>,
    /// The tasks that it chose to stop itself.
    culled: usize,
    /// Those of a deployment that is being replaced. New ones start beside them.
    old: BTreeSet<String>,
    unhealthy: BTreeSet<String>,
    /// The tasks that were told to stop, each with its last status.
    stopped: BTreeMap<String, &'static str>,
    now: i64,
}

impl Scheduler {
    /// For a test with no engine to release the tasks that protection keeps above the desired count.
    pub fn running_once_unprotected(&mut self) -> BTreeSet<String> {
        self.tasks.values_mut().for_each(|protection| *protection = None);
        self.reconcile();
        self.tasks.keys().cloned().collect()
    }

    fn reconcile(&mut self) {
        self.old.retain(|id| self.tasks.contains_key(id));
        while self.tasks.len() - self.old.len() < self.desired {
            self.started += 1;
            self.tasks.insert(format!("task{:03}", self.started), None);
        }
        let before = self.tasks.len();
        let mut over = before - self.old.len() - self.desired;
        self.tasks.retain(|id, protection| {
            let is_culled = protection.is_none() && !self.old.contains(id) && over > 0;
            over -= usize::from(is_culled);
            !is_culled
        });
        self.culled += before - self.tasks.len();
    }

    fn answer(&mut self, call: &Call) -> Option<Value> {
        let (request, arn) = (call.json(), |id: &str| format!("arn:aws:ecs:us-east-1:1:task/cluster/{id}"));
        let named =
            request["tasks"].as_array().into_iter().flatten().filter_map(|task| task.as_str()?.rsplit('/').next());
        let stopped = named.clone().filter_map(|id| {
            Some(json!({ "taskArn": arn(id), "desiredStatus": "STOPPED", "lastStatus": self.stopped.get(id)? }))
        });
        let stopped: Vec<Value> = stopped.collect();
        let named: Vec<&str> = named.filter(|id| self.tasks.contains_key(*id)).collect();
        let reply = match call.action.as_str() {
            "ListTasks" if request["desiredStatus"] == "STOPPED" => {
                Some(json!({ "taskArns": Vec::from_iter(self.stopped.keys().map(|id| arn(id))) }))
            }
            "ListTasks" => Some(json!({ "taskArns": Vec::from_iter(self.tasks.keys().map(|id| arn(id))) })),
            "DescribeTasks" => {
                let task = |id: &&str| {
                    json!({
                        "taskArn": arn(id),
                        "lastStatus": "RUNNING",
                        "desiredStatus": "RUNNING",
                        "healthStatus": if self.unhealthy.contains(*id) { "UNHEALTHY" } else { "UNKNOWN" },
                        "createdAt": self.now,
                        "startedBy": if self.old.contains(*id) { "old" } else { "new" },
                    })
                };
                Some(json!({ "tasks": Vec::from_iter(named.iter().map(task).chain(stopped)) }))
            }
            "GetTaskProtection" => {
                let task = |id: &&str| json!({ "taskArn": arn(id), "protectionEnabled": self.tasks[*id].is_some(), "expirationDate": self.tasks[*id] });
                Some(json!({ "protectedTasks": Vec::from_iter(named.iter().map(task)) }))
            }
            "UpdateTaskProtection" => {
                assert!(named.len() <= 10);
                let end = request["expiresInMinutes"].as_i64().map(|minutes| self.now + minutes * 60);
                let mut failures = Vec::new();
                for id in named {
                    let others = self.tasks.iter().filter(|(other, end)| *other != id && end.is_some()).count();
                    if end.is_some() && others >= self.desired {
                        failures.push(json!({ "arn": arn(id), "reason": "DEPLOYMENT_BLOCKED" }));
                    } else {
                        self.tasks.insert(id.to_owned(), end);
                    }
                }
                Some(json!({ "failures": failures }))
            }
            "StopTask" => {
                let id = request["task"].as_str()?;
                self.tasks.remove(id);
                self.stopped.insert(id.to_owned(), "RUNNING");
                Some(json!({}))
            }
            "UpdateService" if request["service"] == request["cluster"] => {
                self.desired = request["desiredCount"].as_u64()? as usize;
                None
            }
            _ => None,
        };
        self.reconcile();
        reply
    }
}

pub async fn with_tasks(size: i32) -> (Rig, Arc<Mutex<Scheduler>>) {
    let rig = with_service(size).await;
    let mut scheduler = Scheduler { desired: size as usize, now: rig.now().as_second(), ..Scheduler::default() };
    scheduler.reconcile();
    let scheduler = Arc::new(Mutex::new(scheduler));
    let shared = Arc::clone(&scheduler);
    rig.proxy.intercept(move |call| shared.lock().unwrap().answer(call).map(|reply| Fault::Reply(reply.to_string())));
    (rig, scheduler)
}

#[tokio::test]
async fn the_desired_count_follows_the_queue_and_falls_only_when_it_is_quiet() {
    let rig = with_service(0).await;
    let engine = rig.engine("min = 0\nidle_time = '1m'");
    let desired = async || observe(&*engine.pools().next().unwrap().fleet).await.desired;
    rig.send(30).await;
    rig.tick(&engine).await;
    let jobs = rig.account.receive(&rig.url, 30).await.unwrap();
    rig.account.delete(&rig.url, &jobs[1..]).await.unwrap();
    rig.ticks(&engine, 4).await;
    assert_eq!(desired().await, 3);
    rig.account.delete(&rig.url, &jobs[..1]).await.unwrap();
    rig.ticks(&engine, 3).await;
    assert_eq!(desired().await, 0);
}

#[tokio::test]
async fn with_every_task_protected_only_named_ones_stop() {
    let (rig, scheduler) = with_tasks(12).await;
    let engine = rig.engine(&EAGER.replace("min = 0", "min = 10"));
    rig.ticks(&engine, 2).await;
    {
        let scheduler = scheduler.lock().unwrap();
        assert_eq!((scheduler.desired, scheduler.tasks.len(), scheduler.culled, scheduler.started), (10, 10, 0, 12));
        assert!(scheduler.tasks.values().all(Option::is_some));
    }
    assert_eq!(rig.proxy.count("UpdateTaskProtection"), 2);
    rig.advance(48 * 3600 - 300);
    rig.tick(&engine).await;
    assert_eq!(rig.proxy.count("UpdateTaskProtection"), 3, "protection is renewed before it ends");
}

#[tokio::test]
async fn leaving_lifts_the_protection() {
    let (rig, scheduler) = with_tasks(2).await;
    let engine = rig.engine("min = 2");
    let protected = || scheduler.lock().unwrap().tasks.values().flatten().count();
    rig.tick(&engine).await;
    assert_eq!(protected(), 2);
    engine.leave(engine.pools().next().unwrap()).await.unwrap();
    assert_eq!(protected(), 0);
}

#[tokio::test]
async fn a_deployment_that_blocks_new_protection_gets_its_old_tasks_once_the_queue_is_quiet() {
    let (rig, scheduler) = with_tasks(2).await;
    let engine = rig.engine("min = 2");
    rig.tick(&engine).await;
    {
        let mut scheduler = scheduler.lock().unwrap();
        scheduler.old = scheduler.tasks.keys().cloned().collect();
        scheduler.reconcile();
    }
    let with_deployments = |reply: String| {
        let mut reply: Value = serde_json::from_str(&reply).unwrap();
        reply["services"][0]["deployments"] =
            json!([{ "id": "old", "status": "ACTIVE" }, { "id": "new", "status": "PRIMARY" }]);
        reply.to_string()
    };
    rig.proxy.inject("DescribeServices", Fault::edit(with_deployments));

    rig.pretend_counts(0, 1, 0);
    let blocked = rig.ticks(&engine, 2).await;
    assert!(!blocked.failed() && blocked.what().contains("DEPLOYMENT_BLOCKED"), "{blocked}");
    assert_eq!(rig.proxy.count("StopTask"), 0);

    rig.pretend_counts(0, 0, 0);
    rig.ticks(&engine, 8).await;
    let scheduler = scheduler.lock().unwrap();
    assert_eq!(Vec::from_iter(scheduler.tasks.keys()), ["task003", "task004"]);
    assert!(scheduler.tasks.values().all(Option::is_some));
}

#[tokio::test]
async fn a_task_that_fails_its_health_check_is_in_trouble() {
    let (rig, scheduler) = with_tasks(2).await;
    scheduler.lock().unwrap().unhealthy.insert("task002".to_owned());
    let fleet = observe(&*rig.engine("").pools().next().unwrap().fleet).await;
    assert_eq!(Vec::from_iter(fleet.workers.iter().map(|worker| worker.trouble.is_some())), [false, true]);
}

#[tokio::test]
async fn without_a_reading_of_protection_no_task_can_be_named() {
    let (rig, _) = with_tasks(1).await;
    rig.proxy.inject("GetTaskProtection", Fault::Throttle);
    let fleet = observe(&*rig.engine("").pools().next().unwrap().fleet).await;
    assert_eq!((fleet.victims, fleet.workers[0].protected), (Victims::Any, None));
}

#[tokio::test]
async fn a_deleted_service_is_missing() {
    let rig = with_service(0).await;
    rig.account.aws.ecs_client().delete_service().cluster(&rig.name).service(&rig.name).send().await.unwrap();
    let reading = rig.engine("").pools().next().unwrap().fleet.observe(FleetExtras::default()).await;
    assert_eq!(reading.unwrap_err().kind, FailureKind::Missing);
}

#[tokio::test]
async fn a_released_task_is_listed_until_it_has_stopped_where_workers_are_graceful() {
    let (rig, scheduler) = with_tasks(2).await;
    let engine = rig.engine("");
    let fleet = &engine.pools().next().unwrap().fleet;
    let states = async |grace_period| {
        let reading = fleet.observe(FleetExtras { grace_period, ..FleetExtras::default() }).await.unwrap();
        Vec::from_iter(reading.workers.iter().map(|worker| worker.state))
    };
    fleet.release("task001", true).await.unwrap();
    assert_eq!(states(true).await, [WorkerState::InService, WorkerState::Out]);
    assert_eq!(states(false).await, [WorkerState::InService]);
    scheduler.lock().unwrap().stopped.insert("task001".to_owned(), "STOPPED");
    assert_eq!(states(true).await, [WorkerState::InService]);
}
