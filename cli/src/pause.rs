//! `headcount pause` and `resume`. The pause is kept in the state, where the next tick finds it.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use headcount_core::time::{after, parse_duration};
use headcount_core::{Failure, Pause, Workers};
use headcount_engine::{Connected, Engine, PoolBook, printable};
use headcount_stack::each_pool;
use jiff::Timestamp;
use serde::Serialize;

use crate::subject::{Source, Subject};
use crate::{Globals, Usage, exit_code, output, status, when};

#[derive(Debug, clap::Args)]
pub struct Pools {
    /// May be left out where there is only one
    #[arg(value_name = "POOL")]
    pools: Vec<String>,
    /// Every pool
    #[arg(long, conflicts_with = "pools")]
    all: bool,
    #[command(flatten)]
    source: Source,
}

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    pools: Pools,
    /// Hold the fleet at this size, still sparing busy workers. Without it nothing at all is changed
    #[arg(long, value_name = "WORKERS")]
    size: Option<u32>,
    /// Resume at this time, as in 2027-01-04T22:00Z or "2027-01-04 22:00 Europe/London"
    #[arg(long, value_name = "TIME", value_parser = when::parse)]
    until: Option<Timestamp>,
    /// Resume after this long, as in 2h
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration, conflicts_with = "until")]
    length: Option<Duration>,
}

#[derive(Serialize)]
struct Answer {
    pool: String,
    was_paused: bool,
    pause: Option<Pause>,
    /// Whether a run has lately ticked the pool with this state, and so will see the pause.
    ticking: bool,
    error: Option<Failure>,
}

impl Args {
    pub async fn run(self, globals: &Globals) -> Result<ExitCode> {
        let now = Timestamp::now();
        let until = self.until.or(self.length.map(|length| after(now, length)));
        if let Some(past) = until.filter(|until| *until <= now) {
            bail!(Usage(format!("the pause would end at {}, which has passed; give a later end", output::utc(past))));
        }
        let subject = self.pools.load(globals).await?;
        for (pool, size) in subject.config.pools.values().filter_map(|pool| Some((pool, self.size?))) {
            let name = &pool.name;
            let max = pool.max.0;
            ensure!(
                size <= max,
                Usage(format!("--size ({size}) exceeds the max of pool {name:?} ({max}); lower it or raise max"))
            );
        }
        apply(&subject, Some(Pause { size: self.size, until }), globals).await
    }
}

impl Pools {
    pub async fn resume(self, globals: &Globals) -> Result<ExitCode> {
        apply(&self.load(globals).await?, None, globals).await
    }

    pub async fn load(&self, globals: &Globals) -> Result<Subject> {
        let subject = self.source.load(globals).await?;
        if self.all { Ok(subject) } else { subject.chosen(&self.pools) }
    }
}

async fn apply(subject: &Subject, pause: Option<Pause>, globals: &Globals) -> Result<ExitCode> {
    let engine = subject.engine().await?;
    let answers = each_pool(&engine, async |connected| {
        let pool = connected.pool.name.clone();
        let failed = |failure| Answer { pool, was_paused: false, pause: None, ticking: false, error: Some(failure) };
        set_pause(&engine, connected, pause).await.unwrap_or_else(failed)
    })
    .await;
    let line = |answer: &Answer| {
        let said = match (&answer.error, answer.pause) {
            (Some(failure), _) => format!("failed: {}", printable(&failure.message)),
            (None, Some(pause)) => describe(pause),
            (None, None) if answer.was_paused => "resumed".to_owned(),
            (None, None) => "was not paused".to_owned(),
        };
        format!("{}: {said}\n", answer.pool)
    };
    output::result(globals.json, &answers, || answers.iter().map(line).collect())?;
    if answers.iter().any(|answer| answer.error.is_none() && !answer.ticking) {
        output::remark(format_args!("note: no recent tick was seen; {}", subject.is_it_running()));
    }
    Ok(exit_code(answers.iter().all(|answer| answer.error.is_none())))
}

async fn set_pause(engine: &Engine, connected: &Connected, pause: Option<Pause>) -> Result<Answer, Failure> {
    let book = PoolBook::new(engine.store(), &connected.pool);
    let now = Timestamp::now();
    let before = book.read().await?;
    if pause != before.pause {
        book.set_pause(pause).await?;
    }
    // A tick that began before the pause has not seen it, and could undo what the operator does next.
    let tick = book.lease_holder(now).await?;
    let mut polls = 0;
    while pause.is_some() && tick.is_some() && book.lease_holder(Timestamp::now()).await? == tick {
        polls += 1;
        if polls == 10 {
            output::remark(format_args!("{}: waiting for the tick in progress to end", connected.pool.name));
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    let ticking = before.state.last.is_some_and(|last| status::is_fresh(&last, &connected.pool, now));
    Ok(Answer {
        pool: connected.pool.name.clone(),
        was_paused: before.pause.is_some_and(|pause| pause.holds_at(now)),
        pause,
        ticking: ticking || tick.is_some(),
        error: None,
    })
}

pub fn describe(pause: Pause) -> String {
    format!("paused {}", terms(pause))
}

/// As in "at 3 workers until `headcount resume`".
pub fn terms(pause: Pause) -> String {
    let size = pause.size.map_or(String::new(), |size| format!("at {} ", Workers(size)));
    format!("{size}until {}", pause.until.map_or("`headcount resume`".to_owned(), output::utc))
}
