//! `headcount explain`: what was seen, what the rule asked for, which limit bound, and what was done or held.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use console::style;
use headcount_core::time::Friendly;
use headcount_core::{Reason, Summary, Workers};
use headcount_engine::{Decision, HISTORY_KEPT, History, PoolBook};
use jiff::Timestamp;
use serde::Serialize;

use crate::output::{ago, field, known, utc};
use crate::subject::Source;
use crate::{Globals, Usage, output, status, when};

const EARLIER_SHOWN: usize = 8;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// May be left out where there is only one
    pool: Option<String>,
    /// As in "20m ago", 2027-01-04T22:00Z or "2027-01-04 22:00 Europe/London". The default is now
    #[arg(long, value_name = "TIME", value_parser = when::parse)]
    at: Option<Timestamp>,
    #[command(flatten)]
    source: Source,
}

#[derive(Serialize)]
struct Explanation<'a> {
    pool: &'a str,
    action: String,
    reason: String,
    decision: &'a Decision,
    /// Newest first.
    earlier: &'a [Decision],
}

impl Args {
    pub async fn run(self, globals: &Globals) -> Result<ExitCode> {
        let now = Timestamp::now();
        if let Some(future) = self.at.filter(|at| *at > now) {
            return Err(Usage(format!("--at ({}) is in the future; give a time that has passed", utc(future))).into());
        }
        let subject = self.source.load(globals).await?.chosen(self.pool.as_slice())?;
        let store = subject.engine().await?.store();
        let name = &subject.name;
        let pool = subject.config.pools.values().next().with_context(|| format!("{name} has no pools"))?;

        let last = PoolBook::new(store.clone(), pool).read().await?.state.last;
        let last = last.filter(|last| self.at.is_none_or(|at| last.at <= at));
        let time = last.as_ref().map(|last| last.at).or(self.at).unwrap_or(now);
        let mut earlier = History::new(store, pool).up_to(time).await?;
        let decision = last.or_else(|| earlier.pop()).with_context(|| match self.at {
            Some(at) => format!(
                "pool {} has no decision from {}; they are kept for {} days",
                pool.name,
                utc(at),
                HISTORY_KEPT.as_secs() / 86_400
            ),
            None => format!("pool {} has no decision yet; {}", pool.name, subject.is_it_running()),
        })?;
        earlier.retain(|kept| kept.at < decision.at);
        earlier.reverse();
        earlier.truncate(EARLIER_SHOWN);

        let action = decision.what();
        let reason = decision.why();
        let explanation = Explanation { pool: &pool.name, action, reason, decision: &decision, earlier: &earlier };
        output::result(globals.json, &explanation, || explanation.text(now))?;
        if self.at.is_none() && !status::is_fresh(&decision, pool, now) {
            output::remark(format_args!("note: that is the last decision; {}", subject.is_it_running()));
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// The part of an explanation in which a reason stands.
#[derive(PartialEq)]
enum Part {
    Seen,
    Rule,
    Limit,
    Done,
    Held,
}

fn part(reason: &Reason) -> Part {
    use Reason::*;
    match reason {
        _ if reason.is_failure() => Part::Held,
        _ if reason.is_outside_change() => Part::Seen,
        LaunchFailed { .. } | NeverCameUp { .. } | Silent { .. } | Stopping { .. } | NotSampled { .. } => Part::Seen,
        FirstWorker { .. } | RunningJobs { .. } | RoundedToZones { .. } | Raised { .. } | Capped { .. } => Part::Limit,
        Released { .. } | Shrunk { .. } | Draining { .. } | DrainCancelled { .. } => Part::Done,
        Paused { .. } | Settling { .. } | QueuePaused { .. } | Closed { .. } | NoEligibleWorker { .. } => Part::Held,
        Kept { .. } | MissedWindow { .. } | RolloutWaits { .. } | Leaving { .. } => Part::Held,
        _ => Part::Rule,
    }
}

impl Explanation<'_> {
    fn text(&self, now: Timestamp) -> String {
        let Decision { at, rule, summary, reasons, .. } = self.decision;
        let of = |wanted: Part| reasons.iter().filter(move |reason| part(reason) == wanted).map(Reason::to_string);
        let asked =
            summary.asked.map_or("was not consulted".to_owned(), |asked| format!("asked for {}", Workers(asked)));
        let mut limits: Vec<String> = of(Part::Limit).collect();
        if limits.is_empty() && summary.asked.is_some() {
            limits.push(format!("none bound: min is {} and max is {}", summary.min, summary.max));
        }
        let mut done: Vec<String> = self.decision.notable().map(ToString::to_string).collect();
        if done.is_empty() {
            done.push("no change".to_owned());
        }
        let earlier = |kept: &Decision| format!("{}  {kept}", kept.at.strftime("%H:%M:%S"));
        [
            format!("{} at {} ({})\n", style(self.pool).bold(), utc(*at), ago(*at, now)),
            field("Seen", seen(summary).into_iter().chain(of(Part::Seen))),
            field("Rule", [format!("{rule} {asked}")].into_iter().chain(of(Part::Rule))),
            field("Limits", limits),
            field("Wanted", summary.wanted.map(Workers)),
            field("Done", done.into_iter().chain(of(Part::Done))),
            field("Held", of(Part::Held)),
            field("Earlier", self.earlier.iter().map(earlier)),
        ]
        .concat()
    }
}

fn seen(summary: &Summary) -> [String; 2] {
    let Summary { waiting, running, delayed, booting, draining, .. } = *summary;
    let mut jobs = format!("{} waiting, {} running, {} delayed", known(waiting), known(running), known(delayed));
    if let Some(age) =
        summary.age_s.and_then(|age| Duration::try_from_secs_f64(age).ok()).filter(|age| age.as_secs() > 0)
    {
        jobs += &format!("; jobs had waited {}", Friendly(age));
    }
    let fleet = summary.workers.map_or("an unknown number of workers".to_owned(), |workers| {
        let idle = known(summary.idle);
        let desired = known(summary.desired);
        format!("{} ({booting} booting, {idle} idle, {draining} draining); desired size {desired}", Workers(workers))
    });
    [jobs, fleet]
}
