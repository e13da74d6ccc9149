//! `headcount schedule`.

use anyhow::Result;
use serde_json::json;

use crate::site::{Ended, Site, says};

const NIGHTS: &str = r#"
[profiles.nights]
time_zone = "Europe/London"
periods = [
  { days = ["mon", "tue"], start = "22:00", end = "06:00", max_node_threads = 4, max_cluster_threads = 40 },
  { days = "sun", start = "12:10", end = "12:20" },
]
"#;

#[test]
fn it_says_what_is_allowed_at_a_time() -> Result<()> {
    let site = Site::new(NIGHTS)?;
    for (time, open, node, cluster) in [
        ("2027-07-05T20:59:59Z", false, None, None),
        ("2027-07-05T21:00:00Z", true, Some(4), Some(40)),
        ("2027-01-04T21:00:00Z", false, None, None),
        ("2027-07-07T05:59:00+01:00", true, Some(4), Some(40)),
        ("2027-01-03T12:15:00Z", true, None, None),
    ] {
        let expected = json!({ "nights": { "open": open, "max_node_threads": node, "max_cluster_threads": cluster } });
        assert_eq!(site.json(&format!("schedule --at {time}"))?, expected, "{time}");
    }
    let london =
        Ended::of(site.command("schedule --at")?.arg("2027-07-05 21:30 Europe/London").env("TZDIR", "/nowhere"))?;
    london.expect(0, &["nights: closed until Mon 22:00 Europe/London"]);
    site.run("schedule --at 2027-07-05T21:30:00")?.expect(2, &["names no time zone", "2027-07-05T21:30:00Z"]);
    Ok(())
}

#[test]
fn it_draws_the_week_with_even_a_short_period() -> Result<()> {
    let week = "      0     3     6     9     12    15    18    21    24
  Mon ············································████
  Tue ████████████································████
  Wed ████████████····································
  Thu ················································
  Fri ················································
  Sat ················································
  Sun ························▒·······················
  █ Mon, Tue 22:00-06:00: at most 4 at once on a worker, 40 in all
  ▒ Sun 12:10-12:20: no caps
";
    says(&Site::new(NIGHTS)?.out("schedule")?, &["nights: Europe/London", week]);
    Ok(())
}
