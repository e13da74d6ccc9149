//! Compares a pool's settings and its fleet with what its framework's processes say.

use headcount_core::redact::quoted;
use headcount_core::spec::Pool;
use headcount_core::{FleetReading, Worker, Workers};
use headcount_engine::{Advice, Connected, Matched, Process};
use jiff::Timestamp;

use super::should_be_up;
use crate::failures::short;

const STRANGERS_SHOWN: usize = 3;

pub async fn advice(connected: &Connected, fleet: &FleetReading, matched: &Matched, now: Timestamp) -> Vec<Advice> {
    let pool = &connected.pool;
    let queues = pool.queue_names();
    let ours: Vec<&Process> = matched.by_worker.values().flatten().collect();
    let strangers: Vec<&Process> = matched.strangers(&queues).collect();
    let all = [&ours[..], &strangers[..]].concat();

    let mut advice = Vec::new();
    advice.extend(unmatched(&strangers));
    advice.extend(without_process(pool, fleet, matched, now));
    advice.extend(unheard(&all));
    advice.extend(other_slots(pool, matched));
    advice.extend(unserved_queue(pool, &ours));
    advice.extend(unlisted_queue(pool, &ours));
    if let Some(framework) = connected.queues[0].framework() {
        advice.extend(framework.inspect(&all).await);
    }
    advice
}

fn unmatched(strangers: &[&Process]) -> Option<Advice> {
    let describe = |process: &&Process| format!("{} on host {}", short(&process.id), short(&process.host));
    let mut shown: Vec<String> = strangers.iter().take(STRANGERS_SHOWN).map(describe).collect();
    if strangers.len() > shown.len() {
        shown.push(format!("and {} more", strangers.len() - shown.len()));
    }
    (!shown.is_empty()).then(|| {
        Advice::warning(
            format!("these processes may take the pool's jobs, and match no worker of its fleet: {}", shown.join(", ")),
            "if they run on its workers, give each the worker's id as its host name, or set workers = \"graceful\"",
        )
    })
}

fn without_process(pool: &Pool, fleet: &FleetReading, matched: &Matched, now: Timestamp) -> Option<Advice> {
    let has_none = |worker: &&Worker| should_be_up(worker, pool, now) && matched.on(&worker.id).is_empty();
    let bare: Vec<&Worker> = fleet.workers.iter().filter(has_none).collect();
    let first = &bare.first()?.id;
    Some(Advice::warning(
        format!("no {} process is seen on {}", pool.workers.word(), Workers::count(bare.iter())),
        format!("see that one runs on worker {first}, and uses this broker; or set workers to what is true of them"),
    ))
}

fn unheard(processes: &[&Process]) -> Option<Advice> {
    let process = processes.iter().find(|process| process.activity.is_none())?;
    Some(Advice::warning(
        format!("the process {} has not been heard from, so it counts as busy", short(&process.id)),
        "if that lasts, see its log, and that it can reach the broker",
    ))
}

fn other_slots(pool: &Pool, matched: &Matched) -> Option<Advice> {
    let queues = pool.queue_names();
    matched.by_worker.iter().find_map(|(worker, processes)| {
        let serving = processes.iter().filter(|process| process.may_serve(&queues));
        let slots: u64 = serving.map(|it| Some(u64::from(it.activity.as_ref()?.slots))).sum::<Option<u64>>()?;
        (slots > 0 && slots != pool.slots.0).then(|| {
            Advice::warning(
                format!("slots is {}, but the processes of worker {worker} have {slots}", pool.slots.0),
                format!("set slots = {slots}"),
            )
        })
    })
}

fn unserved_queue(pool: &Pool, processes: &[&Process]) -> Option<Advice> {
    let is_served = |queue: &str| processes.iter().any(|process| process.may_serve(&[queue]));
    let queue = pool.queue_names().into_iter().find(|queue| !processes.is_empty() && !is_served(queue))?;
    Some(Advice::error(
        format!("no process of the fleet takes jobs from queue {}, so more workers will not help it", quoted(queue)),
        "add it to the workers' queues, or remove it from the pool's",
    ))
}

fn unlisted_queue(pool: &Pool, processes: &[&Process]) -> Option<Advice> {
    let listed = pool.queue_names();
    let queue = processes.iter().flat_map(|process| &process.queues).find(|it| !listed.contains(&it.as_str()))?;
    Some(Advice::warning(
        format!("the workers also take jobs from queue {}, for which the fleet will not grow", quoted(queue)),
        "add it to the pool's queues",
    ))
}
