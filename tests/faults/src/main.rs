//! Runs many seeds, 10,000 unless a number is given, and prints what they found. `--seed N` tells one's story.

use std::process::ExitCode;

use headcount_faults::{Findings, Handshake, Promise, run, run_all};

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let held = match (&args[..], args.last().map(|number| number.parse())) {
        ([], _) => survey(10_000),
        ([_], Some(Ok(seeds))) => survey(seeds),
        ([flag, _], Some(Ok(seed))) if flag == "--seed" => run(seed, Handshake::On, true).violations.is_empty(),
        ([flag, from, _], Some(Ok(to)))
            if flag == "--seeds"
                && let Ok(from) = from.parse() =>
        {
            print(&run_all(from..to, Handshake::On))
        }
        _ => {
            eprintln!("usage: bench-faults [SEEDS | --seeds FROM TO | --seed SEED]");
            return ExitCode::from(2);
        }
    };
    if held { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Returns whether every promise held.
fn print(found: &Findings) -> bool {
    found.events.iter().for_each(|(event, count)| println!("{count:>10}  {event}"));
    found
        .seeds
        .iter()
        .for_each(|((mode, platform), count)| println!("{count:>10}  seeds of {mode:?} on a {platform:?}"));
    found.violations.iter().for_each(|violation| println!("{violation}"));
    println!("{} seeds: {} with a violation", found.seeds.values().sum::<u64>(), found.violations.len());
    found.violations.is_empty()
}

fn survey(seeds: u64) -> bool {
    let held = print(&run_all(0..seeds, Handshake::On));

    let control = run_all(0..seeds.min(250), Handshake::Off);
    let with_handshake: u64 = control
        .seeds
        .iter()
        .filter(|((mode, _), _)| mode.has_agents() || mode.is_framework())
        .map(|(_, count)| count)
        .sum();
    let racing = control.violations.iter().filter(|violation| violation.promise == Promise::BusyWorker).count();
    println!("with the handshake off, {racing} of {with_handshake} seeds that have one end a busy worker");
    held && racing > 0
}
