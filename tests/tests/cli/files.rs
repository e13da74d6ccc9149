//! The configuration file as people save and type it.

use anyhow::Result;

use crate::site::Site;

const CLEAN: &str = r#"# Café
interval = "90s"

[pools.jobs]
fleet = { kind = "spot-fleet", id = "sfr-1" }
queues = [{ kind = "sqs", url = "jobs", profile = "nights" }]
rule = { kind = "item-age", max_age = "2m", algorithm = "max_10", sample = true }
min = 0
max = 2000
release = "minute-55"
workers = "agent"

[profiles.nights]
periods = [{ days = "mon-fri", start = "22:00", end = "6:00" }]
"#;

#[test]
fn other_ways_to_save_it_read_the_same() -> Result<()> {
    let site = Site::new(CLEAN)?;
    let read = || site.out("schedule --at 2027-01-04T23:00Z");
    let (expected, marked) = (read()?, format!("\u{feff}{CLEAN}"));
    for bytes in [
        marked.clone().into_bytes(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        CLEAN.replace('\n', "\r\n").into_bytes(),
        CLEAN
            .replace("spot-fleet", "Spot_Fleet")
            .replace("minute-55", "Minute 55")
            .replace("max_10", "max-10")
            .into_bytes(),
        CLEAN.replace("90s", "1 minute 30 seconds").into_bytes(),
    ] {
        site.write("headcount.toml", bytes)?;
        assert_eq!(read()?, expected);
    }
    Ok(())
}

#[test]
fn a_mistake_is_named_with_its_place_and_its_fix() -> Result<()> {
    let site = Site::new("")?;
    for (right, wrong, saying) in [
        ("min = 0", "Min = 0", "line 8: pools.jobs: unknown field `Min`; did you mean `min`?"),
        ("[pools.", "[pool.", "did you mean `pools`?"),
        ("max_age", "max-age", "did you mean `max_age`?"),
        ("\"agent\"", "\"agnt\"", "workers: unknown value `agnt`; did you mean `agent`?"),
        ("\"agent\"", "\"busy\"", "expected one of `unknown`, `agent`"),
        ("2000", "\"2000\"", "max: invalid type: string \"2000\", expected a whole number, 0 or more, without quotes"),
        ("2000", "2,000", "line 9: something follows the value"),
        ("\"90s\"", "90s", "line 2: text needs quotes"),
        ("\"90s\"", "“90s”", "curly quotes"),
        ("min = 0", "min\u{a0}= 0", "no-break"),
        ("min = 0", "min: 0", "key = value"),
        ("min = 0", "min = 0\nmin = 1", "line 9: this setting or table is given twice"),
        ("\n", "\r", "CR alone"),
        ("# Café", "state = \"~/state\"", "write the home folder's path out"),
        ("# Café", "listen = \":9464\"", "write it as in \"127.0.0.1:9464\""),
        ("[{ kind = \"sqs\"", "[\"amqp://me:hunter2@host\", { kind = \"sqs\"", "queues: it must be a table"),
    ] {
        site.write("headcount.toml", CLEAN.replace(right, wrong))?;
        let ended = site.run("check --offline")?;
        ended.expect(2, &[saying]);
        assert!(!ended.err.contains("hunter2"));
    }
    site.write("headcount.toml", b"# Caf\xe9")?;
    site.run("check --offline")?.expect(2, &["save it as UTF-8"]);
    site.run("check --offline --config /dev/zero")?.expect(2, &["larger than 16 MiB"]);
    Ok(())
}
