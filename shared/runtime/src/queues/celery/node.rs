//! What a Celery node is asked about itself, and what its answers mean.

use std::collections::BTreeSet;

use headcount_core::Timestamp;
use headcount_engine::{Activity, Process};
use serde_json::{Value, json};

use super::pidbox::{Command, Said};
use crate::queues::{DUE_SOON_S, from_epoch};

/// The queues come before the tasks, and those in the order in which a task moves, so that none is missed. Namesakes
/// on RabbitMQ may share a mailbox and take its commands in turn, which two different `stats` show.
pub fn survey() -> [Command; 5] {
    ["stats", "stats", "active_queues", "reserved", "active"].map(inspection)
}

/// For a node that has stopped. Its tasks with a countdown may be thousands, so no other is asked for them.
pub fn recount() -> [Command; 3] {
    ["scheduled", "reserved", "active"].map(inspection)
}

/// `safe` keeps the running tasks' arguments short.
fn inspection(method: &'static str) -> Command {
    Command { method, arguments: if method == "active" { json!({ "safe": true }) } else { json!({}) } }
}

#[derive(Clone, Default)]
pub struct Node {
    pub name: String,
    pub pid: Option<u32>,
    pub queues: Vec<String>,
    pub activity: Option<Activity>,
    /// Other nodes have its name, so no command reaches it alone. It then stands for them all.
    pub has_namesakes: bool,
    pub is_solo: bool,
    pub prefetch: u32,
}

impl Node {
    /// From the answers to [`survey`]. `None` unless they are whole.
    pub fn from_survey(name: &str, said: &Said) -> Option<Self> {
        let [first_stats, stats, queues, reserved, active] = &said[..] else { return None };
        if stats.is_empty() || said.iter().any(|answers| answers.len() != stats.len()) {
            return None;
        }
        let pids: BTreeSet<Option<u32>> = first_stats.iter().chain(stats).map(|stats| number(&stats["pid"])).collect();
        let names = items(queues)?.into_iter().map(|queue| queue["name"].as_str().map(str::to_owned));
        let names: BTreeSet<String> = names.collect::<Option<_>>()?;
        let active = items(active)?;
        let totals = stats.iter().filter_map(|stats| stats["total"].as_object()).flat_map(|by_task| by_task.values());
        let started = totals.filter_map(Value::as_u64).fold(0, u64::saturating_add);
        let activity = Activity {
            slots: number(&stats[0]["autoscaler"]["max"]).or(number(&stats[0]["pool"]["max-concurrency"]))?,
            running: active.len() as u32,
            job_starts: active.iter().filter_map(|task| from_epoch(task["time_start"].as_f64()?)).collect(),
            reserved: items(reserved)?.len() as u32,
            // Namesakes match no worker, so for them this only gets a stopped one resumed.
            is_stopped: queues.iter().any(|queues| *queues == json!([])),
            finished: Some(started.saturating_sub(active.len() as u64)),
        };
        Some(Self {
            name: name.to_owned(),
            pid: number(&stats[0]["pid"]),
            queues: names.into_iter().collect(),
            activity: (pids.len() <= stats.len()).then_some(activity),
            has_namesakes: pids.len() > 1 || stats.len() > 1,
            is_solo: stats[0]["pool"]["implementation"].as_str().is_some_and(|pool| pool.contains(".solo:")),
            prefetch: number(&stats[0]["prefetch_count"]).unwrap_or(0),
        })
    }

    pub fn needs_recount(&self) -> bool {
        !self.has_namesakes && self.activity.as_ref().is_some_and(|activity| activity.is_stopped)
    }

    /// Takes in the answers to [`recount`]. Without them it is unheard.
    pub fn add_recount(&mut self, said: Option<&Said>) {
        self.activity = self.activity.take().zip(said).and_then(|(activity, said)| {
            let [scheduled, reserved, active] = &said[..] else { return None };
            let due_soon = items(scheduled)?.into_iter().filter(|task| is_due_soon(task)).count();
            let reserved = (due_soon + items(reserved)?.len()) as u32;
            Some(Activity { reserved, running: items(active)?.len() as u32, ..activity })
        });
    }

    pub fn process(&self) -> Process {
        let host = self.name.split_once('@').filter(|_| !self.has_namesakes).map_or(&*self.name, |(_, host)| host);
        Process {
            id: self.name.clone(),
            host: host.to_owned(),
            pid: self.pid,
            queues: self.queues.clone(),
            activity: self.activity.clone(),
        }
    }
}

fn number(value: &Value) -> Option<u32> {
    value.as_u64()?.try_into().ok()
}

/// Those of all the answers. `None` if there is no answer, or one is an error and not a list.
fn items(answers: &[Value]) -> Option<Vec<&Value>> {
    let lists: Vec<&Vec<Value>> = answers.iter().map(Value::as_array).collect::<Option<_>>()?;
    (!lists.is_empty()).then(|| lists.into_iter().flatten().collect())
}

/// A later one goes back to the queue when its node shuts down.
fn is_due_soon(task: &Value) -> bool {
    let due = task["eta"].as_str().and_then(|eta| eta.parse::<Timestamp>().ok());
    due.is_none_or(|due| due.as_second() <= Timestamp::now().as_second() + DUE_SOON_S)
}
