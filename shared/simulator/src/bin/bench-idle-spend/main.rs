//! What the wait-target rule pays for idle workers, beside peers that meet the same target.
//!
//! The method is in `docs/wait-target.md`.

mod cases;
mod kinds;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use cases::{Case, Load, Result, Suite, meets};
use clap::Parser;
use headcount_core::Slots;
use headcount_core::spec::WorkerMode;
use headcount_simulator::peers::Peer;
use headcount_simulator::{Score, Setup, replay, wait_target_pool};

/// The target at which the peers' defaults are compared.
const DEFAULT_TARGET: Duration = Duration::from_secs(120);

#[derive(Clone, Copy)]
struct Handicap {
    name: &'static str,
    /// The first guess, as a multiple of the trace's mean job time.
    guess: Option<f64>,
    workers: WorkerMode,
    counts_late: Duration,
}

const NONE: Handicap =
    Handicap { name: "as specified", guess: Some(1.0), workers: WorkerMode::Agent, counts_late: Duration::ZERO };
const HANDICAPS: [Handicap; 6] = [
    NONE,
    Handicap { name: "no job time given", guess: None, ..NONE },
    Handicap { name: "job time 10x too high", guess: Some(10.0), ..NONE },
    Handicap { name: "job time 10x too low", guess: Some(0.1), ..NONE },
    Handicap { name: "counts 60 s late", counts_late: Duration::from_secs(60), ..NONE },
    Handicap { name: "no agents", workers: WorkerMode::SelfProtecting, ..NONE },
];

#[derive(Parser)]
struct Args {
    /// Print every case
    #[arg(long = "cases")]
    each_case: bool,
    /// Leave out the handicaps and the peers' defaults
    #[arg(long)]
    quick: bool,
    /// Print only the table by kind of worker, for the given traces
    #[arg(long)]
    kinds: bool,
    traces_folder: Option<PathBuf>,
    best_peers_csv: Option<PathBuf>,
}

fn main() -> ExitCode {
    let Err(error) = run(Args::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

fn run(Args { each_case, quick, kinds, traces_folder, best_peers_csv }: Args) -> Result<()> {
    let given = traces_folder.map(|folder| cases::from_folder(&folder, best_peers_csv.as_deref())).transpose()?;
    if let Some(suite) = given.as_ref().filter(|_| kinds || !quick) {
        [Slots(1), Slots(8)].into_iter().try_for_each(|slots| kinds::print(suite, DEFAULT_TARGET, slots))?;
    }
    if kinds {
        return Ok(());
    }

    for suite in given.into_iter().chain(cases::generated()?) {
        println!("\n{}, against the best peer setting for each case", suite.title);
        println!("{:24}{:>14}{:>12}{:>9}{:>12}{:>10}", "", "idle share", "idle ratio", "met", "worst bill", "slowest");
        for &handicap in &HANDICAPS[..if quick { 1 } else { HANDICAPS.len() }] {
            against_tuned_peers(&suite, handicap, each_case)?;
        }
        if !quick {
            against_default_peers(&suite)?;
        }
    }
    Ok(())
}

fn ours(load: &Load, target: Duration, setup: Setup, handicap: Handicap) -> Result<Score> {
    let guess = handicap.guess.map(|factor| Duration::from_secs_f64(factor * load.trace.mean_duration_s()));
    let pool = wait_target_pool(target, guess)?.edited(|pool| pool.workers = handicap.workers);
    let pool = pool.map_err(headcount_config::ConfigError::from)?;
    Ok(replay(&load.trace, &pool, &Setup { counts_late: handicap.counts_late, ..setup })?.score())
}

fn against_tuned_peers(suite: &Suite, handicap: Handicap, each_case: bool) -> Result<()> {
    let (mut our_idle, mut their_idle, mut met, mut all, mut worst) = (0.0, 0.0, 0, 0, 0.0f64);
    let mut slowest = Duration::ZERO;
    for (load, case) in suite.loads.iter().flat_map(|load| load.cases.iter().map(move |case| (load, case))) {
        let &Case { target_s, work_s, paid_s: their_bill, .. } = case;
        let (target, began) = (Duration::try_from_secs_f64(target_s)?, Instant::now());
        let score = ours(load, target, Setup { billing: case.world.billing(), ..Setup::default() }, handicap)?;
        slowest = slowest.max(began.elapsed());
        let is_met = meets(&score, target);
        // A missed target earns no saving.
        our_idle += 1.0 - work_s / if is_met { score.paid_s } else { score.paid_s.max(their_bill) };
        their_idle += 1.0 - work_s / their_bill;
        (met, all, worst) = (met + u32::from(is_met), all + 1, worst.max(score.paid_s / their_bill));
        if each_case {
            println!(
                "  {:22}{:10}{target_s:4} s  paid/work {:6.3} v {:5.3}  x{:.2}  p95 {:4.0} s  p99 {:4.0} s{}",
                load.name,
                format!("{:?}", case.world),
                score.paid_s / work_s,
                their_bill / work_s,
                score.paid_s / their_bill,
                score.p95_s,
                score.p99_s,
                if is_met { "" } else { "  missed" }
            );
        }
    }
    let percent = |idle: f64| 100.0 * idle / f64::from(all);
    println!(
        "{:24}{:>14}{:12.3}{:>9}{:>12}{:8.1} s",
        handicap.name,
        format!("{:.1}% v {:.1}%", percent(our_idle), percent(their_idle)),
        our_idle / their_idle,
        format!("{met}/{all}"),
        format!("x{worst:.2}"),
        slowest.as_secs_f64()
    );
    Ok(())
}

/// On each load, the cheapest of the peers' models that meets the target at its defaults.
fn against_default_peers(suite: &Suite) -> Result<()> {
    let (pool, setup) = (wait_target_pool(DEFAULT_TARGET, None)?, Setup::default());
    let (mut our_idle, mut their_idle, mut loads, mut on_all) = (0.0, 0.0, 0, 0.0);
    for load in &suite.loads {
        let idle = ours(load, DEFAULT_TARGET, setup, NONE)?.idle_share;
        on_all += idle / suite.loads.len() as f64;
        let runs = Peer::all(DEFAULT_TARGET.as_secs_f64()).map(|peer| peer.replay(&load.trace, &pool, &setup));
        let scores = runs.into_iter().flatten().map(|run| run.score()).filter(|score| meets(score, DEFAULT_TARGET));
        if let Some(best) = scores.map(|score| score.idle_share).reduce(f64::min) {
            our_idle += idle;
            (their_idle, loads) = (their_idle + best, loads + 1);
        }
    }
    println!("At 120 s, billed per second, our idle share is {:.1}%.", 100.0 * on_all);
    match loads {
        0 => println!("No peer meets that target at its defaults."),
        _ => println!(
            "On the {loads} of {} loads where a peer meets that target at its defaults: {:.1}% v {:.1}%, ratio {:.2}",
            suite.loads.len(),
            100.0 * our_idle / f64::from(loads),
            100.0 * their_idle / f64::from(loads),
            our_idle / their_idle
        ),
    }
    Ok(())
}
