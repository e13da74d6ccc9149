//! A pool's status for a person.

use std::collections::BTreeMap;
use std::time::Duration;

use console::style;
use headcount_core::time::Friendly;
use headcount_engine::printable;
use headcount_runtime::inspect::Trouble;

use super::snapshot::{PoolStatus, QueueStatus, State};
use crate::output::{self, ago, field, known};
use crate::pause;

const PAID_HOURS_SHOWN: usize = 8;
const TROUBLES_SHOWN: usize = 4;

pub fn in_full(status: &PoolStatus, is_it_running: &str) -> String {
    let PoolStatus { pool, fleet, rule, summary, action, .. } = status;
    let about = printable(&format!("{fleet}, {rule}, {} to {} workers", summary.min, summary.max));
    let flags = style(flags(status).join(", ")).yellow().bold();
    let queue = |QueueStatus { name, waiting, running, delayed }: &QueueStatus| {
        format!("{name}: {} waiting, {} running, {} delayed", known(*waiting), known(*running), known(*delayed))
    };
    let last_tick = match status.last_tick {
        Some(at) if status.ticking => vec![format!("{}: {action}", ago(at, status.at))],
        at => {
            let when = at.map_or("none yet".to_owned(), |at| ago(at, status.at));
            vec![format!("{when}; {is_it_running}"), format!("a tick now: {action}")]
        }
    };
    [
        format!("{}  {about}  {flags}", style(pool).bold()).trim_end().to_owned() + "\n",
        field("Paused", status.pause.map(pause::terms)),
        field("Queue", status.queues.iter().map(queue)),
        field("Wait", wait_in_full(status)),
        field("Workers", [workers(status)]),
        field("Trouble", troubles(status)),
        field("Paid hour", paid_hours(status)),
        field("Why", [&status.reason]),
        field("Last tick", last_tick),
        field("Error", &status.new_errors),
    ]
    .concat()
}

pub fn table(pools: &[PoolStatus], is_it_running: &str) -> String {
    let row = |status: &PoolStatus| {
        let summary = &status.summary;
        let flags = flags(status).into_iter().map(|flag| format!("[{flag}] ")).collect::<String>();
        let error = status.errors.first().cloned();
        let why = error.or(troubles(status).into_iter().next()).unwrap_or(status.reason.clone());
        vec![
            status.pool.clone(),
            known(summary.waiting),
            known(summary.running),
            known(wait(status).map(Friendly)),
            known(summary.workers),
            known(summary.wanted),
            flags + &why,
        ]
    };
    let table =
        output::table(&["POOL", "WAITING", "RUNNING", "WAIT", "WORKERS", "WANTED", "WHY"], pools.iter().map(row));
    match pools.iter().filter(|pool| !pool.ticking).count() {
        0 => table,
        quiet => format!("{table}\nNo recent tick of {}; {is_it_running}\n", output::count(quiet, "pool")),
    }
}

fn flags(status: &PoolStatus) -> Vec<&'static str> {
    let flags = [
        (!status.ticking, "NOT TICKING"),
        (status.failing, "FAILING"),
        (status.pause.is_some(), "PAUSED"),
        (status.dry_run, "DRY RUN"),
        (status.summary.not_working > 0, "WORKERS NOT WORKING"),
        (status.summary.at_max, "AT MAX"),
    ];
    flags.into_iter().filter_map(|(raised, flag)| raised.then_some(flag)).collect()
}

fn wait(status: &PoolStatus) -> Option<Duration> {
    status.summary.age_s.map(|age| Duration::from_secs(age as u64))
}

fn wait_in_full(status: &PoolStatus) -> Vec<String> {
    let summary = &status.summary;
    let mut lines = vec![match (summary.waiting, wait(status)) {
        (Some(0), _) => "nothing is waiting".to_owned(),
        (Some(waiting), _) if waiting == summary.held => "all the waiting jobs are held back".to_owned(),
        (_, Some(wait)) if !wait.is_zero() => format!("jobs have been waiting for {}", Friendly(wait)),
        (Some(_), _) if status.ticking => "jobs have just begun to wait".to_owned(),
        _ => "not known".to_owned(),
    }];
    if let Some(service) = &summary.service {
        let p95 = service.p95_wait_s.map(|wait| Friendly(Duration::from_secs(wait as u64)));
        let share = service.on_target.map_or(String::new(), |share| format!(", and {:.1}% on target", 100.0 * share));
        let note = |is_estimated| if is_estimated { " (estimated from the counts)" } else { "" };
        lines.extend(
            p95.map(|p95| format!("lately 95% started within {p95}{share}{}", note(service.waits_are_estimated))),
        );
        let job_time = service.job_time_s.map(|mean| Friendly(Duration::from_millis((1000.0 * mean) as u64)));
        lines.extend(job_time.map(|mean| format!("a job takes about {mean}{}", note(service.job_time_is_estimated))));
    }
    lines
}

fn workers(status: &PoolStatus) -> String {
    let Some(workers) = status.summary.workers else { return "not known".to_owned() };
    let mut by_state = BTreeMap::<State, usize>::new();
    for worker in &status.workers {
        *by_state.entry(worker.state).or_default() += 1;
    }
    let states: Vec<String> = by_state.iter().map(|(state, count)| format!("{count} {}", state.in_words())).collect();
    let states = if states.is_empty() { String::new() } else { format!(" ({})", states.join(", ")) };
    let wanted = status.summary.wanted.map_or(String::new(), |wanted| format!(", {wanted} wanted"));
    format!("{workers}{states}{wanted}")
}

/// One line for each cause.
fn troubles(status: &PoolStatus) -> Vec<String> {
    let line = |Trouble { cause, workers, .. }: &Trouble| match workers.len() - 1 {
        0 => format!("{}: {cause}", workers[0]),
        others => format!("{} and {others} more: {cause}", workers[0]),
    };
    let mut lines: Vec<String> = status.troubles.iter().take(TROUBLES_SHOWN).map(line).collect();
    let hidden = status.troubles.len() - lines.len();
    if hidden > 0 {
        lines.push(format!("and {}; see --json", output::count(hidden, "other cause")));
    }
    lines
}

/// Soonest to end first.
fn paid_hours(status: &PoolStatus) -> Vec<String> {
    let mut left: Vec<_> =
        status.workers.iter().filter_map(|worker| Some((worker.paid_minutes_left?, &worker.id))).collect();
    left.sort();
    let mut lines: Vec<String> =
        left.iter().take(PAID_HOURS_SHOWN).map(|(minutes, id)| format!("{id}  {minutes:>2} min left")).collect();
    if let Some([(least, _), ..]) = left.get(PAID_HOURS_SHOWN..) {
        lines.push(format!("and {} more with {least} min or more", left.len() - PAID_HOURS_SHOWN));
    }
    lines
}
