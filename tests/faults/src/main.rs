//! Runs many seeds, 10,000 unless a number is given, and prints what they held.

use std::process::ExitCode;

use headcount_faults::{Handshake, run_all};

fn main() -> ExitCode {
    let Ok(seeds) = std::env::args().nth(1).map_or(Ok(10_000), |text| text.parse()) else {
        eprintln!("give the number of seeds, or nothing for 10,000");
        return ExitCode::from(2);
    };
    let found = run_all(0..seeds, Handshake::On);
    found.events.iter().for_each(|(event, count)| println!("{count:>10}  {event}"));
    found.violations.iter().for_each(|violation| println!("{violation}"));
    println!("{seeds} seeds: {} with a violation", found.violations.len());

    let control = seeds.min(200);
    let racing = run_all(0..control, Handshake::Off).violations;
    let racing = racing.iter().filter(|violation| violation.contains("busy worker")).count();
    println!("with the handshake off, {racing} of {control} seeds end a busy worker");
    if found.violations.is_empty() && racing > 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
