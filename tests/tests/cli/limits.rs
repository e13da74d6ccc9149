//! Input that is far too large is refused by a process with little memory.

use std::process::Command;

use anyhow::Result;
use headcount_config::MAX_POOLS;
use headcount_testbed::{NOWHERE, SafeEnv, binary};

use crate::site::{Ended, Site, aws_pool};

/// Runs `input | headcount LINE` with this many MiB for its data.
fn capped(site: &Site, mebibytes: u32, input: &str, line: &str) -> Result<Ended> {
    let script = format!("ulimit -d {}; ({input}) | \"$0\" {line}", mebibytes * 1024);
    let mut shell = Command::new("bash");
    Ended::of(shell.safe_env(NOWHERE).current_dir(site.path("")).args(["-c", &script]).arg(binary("headcount")?))
}

#[test]
fn a_huge_configuration_is_refused_before_it_is_parsed() -> Result<()> {
    let site = Site::new("")?;
    let each = |line: fn(u32) -> String| (0..1_000_000).map(line).collect::<String>();
    for (text, saying) in [
        (format!("a = [{}]", "1,".repeat(8_000_000)), "line 1: a list has more than"),
        (format!("a = {}", "[".repeat(16_000_000)), "nested more than"),
        (format!("a = '{}'", "x".repeat(16_000_000)), "longer than 1 MiB"),
        (format!("a{} = 1", ".a".repeat(8_000_000)), "tables and lists"),
        (each(|number| format!("k{number}=1\n")), "keys are under one header"),
        (each(|number| format!("[k{number}]\n")), "tables and lists"),
        ("\n".repeat(16_000_000), "words, marks and spaces"),
    ] {
        site.write("headcount.toml", text)?;
        capped(&site, 100, "true", "check --offline")?.expect(2, &[saying]);
    }
    Ok(())
}

#[test]
fn the_most_pools_still_load() -> Result<()> {
    let settings =
        "workers = 'agent'\nrule = { kind = 'wait-target', wait = '2m' }\nmin = 0\nmax = 50\nhourly_price = 0.17";
    let site = Site::new(&(0..MAX_POOLS).map(|number| aws_pool(&format!("p{number}"), settings)).collect::<String>())?;
    capped(&site, 500, "true", "check --offline")?.expect(0, &["valid, with 20000 pools"]);
    Ok(())
}

#[test]
fn an_endless_trace_is_refused_at_its_first_long_row() -> Result<()> {
    let site = Site::new("")?;
    for (input, saying) in [
        ("printf 'arrival_s,duration_s,note\\n1,2,'; cat /dev/zero", "line 2: the row is longer than 1 MiB"),
        ("printf 'arrival_s,duration_s,note\\n1,2,\\n1,2,\"'; yes 3,4,x", "line 3: the row is longer than 1 MiB"),
        ("echo arrival_s,duration_s; yes ''", "the row is longer than 1 MiB"),
        ("printf arrival_s,duration_s; yes ,c | tr -d '\\n'", "within its first 64 KiB"),
        ("yes", "no row names"),
    ] {
        capped(&site, 100, input, "simulate -")?.expect(2, &[saying]);
    }
    Ok(())
}
