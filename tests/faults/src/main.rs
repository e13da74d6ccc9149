//! Runs many seeds, 10,000 unless a number is given, and prints what they found. `--seed N` tells one's story.

use std::process::ExitCode;

use headcount_faults::{Handshake, Promise, run, run_all};

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let held = match (&args[..], args.last().map(|number| number.parse())) {
        ([], _) => survey(10_000),
        ([_], Some(Ok(seeds))) => survey(seeds),
        ([flag, _], Some(Ok(seed))) if flag == "--seed" => run(seed, Handshake::On, true).violations.is_empty(),
        _ => {
            eprintln!("usage: bench-faults [SEEDS | --seed SEED]");
            return ExitCode::from(2);
        }
    };
    if held { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn survey(seeds: u64) -> bool {
    let found = run_all(0..seeds, Handshake::On);
    found.events.iter().for_each(|(event, count)| println!("{count:>10}  {event}"));
    found
        .seeds
        .iter()
        .for_each(|((mode, platform), count)| println!("{count:>10}  seeds of {mode:?} on a {platform:?}"));
    found.violations.iter().for_each(|violation| println!("{violation}"));
    println!("{seeds} seeds: {} with a violation", found.violations.len());

    let control = run_all(0..seeds.min(250), Handshake::Off);
    let with_agents: u64 =
        control.seeds.iter().filter(|((mode, _), _)| mode.has_agents()).map(|(_, count)| count).sum();
    let racing = control.violations.iter().filter(|violation| violation.promise == Promise::BusyWorker).count();
    println!("with the handshake off, {racing} of {with_agents} seeds with agents end a busy worker");
    found.violations.is_empty() && racing > 0
}
