//! The idle share for each kind of worker, with no job time given.

use std::time::Duration;

use headcount_core::Slots;
use headcount_core::spec::{PoolSettings, WorkerMode};
use headcount_simulator::{Agent, Setup, replay, wait_target_pool};

use crate::cases::{Result, Suite, meets};

const KINDS: [(&str, WorkerMode, Agent); 10] = [
    ("agent: run", WorkerMode::Agent, Agent::Run),
    ("agent: guard --sqs-proxy", WorkerMode::Agent, Agent::Proxy),
    ("celery", WorkerMode::Celery, Agent::Run),
    ("rq", WorkerMode::Rq, Agent::Run),
    ("sidekiq", WorkerMode::Sidekiq, Agent::Run),
    ("graceful", WorkerMode::Graceful, Agent::Run),
    ("self-protecting", WorkerMode::SelfProtecting, Agent::Run),
    ("agent: guard", WorkerMode::Agent, Agent::Guard),
    ("interruptible", WorkerMode::Interruptible, Agent::Run),
    ("unknown", WorkerMode::Unknown, Agent::Run),
];

pub fn print(suite: &Suite, target: Duration, slots: Slots) -> Result<()> {
    println!("\n{}, by kind of worker, at {} s with {slots} each", suite.title, target.as_secs());
    println!("{:26}{:>12}{:>10}{:>9}{:>14}", "", "idle share", "over run", "met", "jobs cut off");
    let mut under_run = None;
    for (name, workers, agent) in KINDS {
        let edit = |pool: &mut PoolSettings| {
            pool.workers = workers;
            pool.slots = slots;
        };
        let pool = wait_target_pool(target, None)?.edited(edit).map_err(headcount_config::ConfigError::from)?;
        let mut idle = 0.0;
        let mut met = 0;
        let mut cut_off = 0;
        for load in &suite.loads {
            let run = replay(&load.trace, &pool, &Setup { agent, ..Setup::default() })?;
            let score = run.score();
            idle += score.idle_share / suite.loads.len() as f64;
            met += u32::from(meets(&score, target));
            cut_off += run.cut_off;
        }
        let ratio = idle / *under_run.get_or_insert(idle);
        println!(
            "{name:26}{:11.1}%{ratio:10.2}{:>9}{cut_off:14}",
            100.0 * idle,
            format!("{met}/{}", suite.loads.len())
        );
    }
    Ok(())
}
