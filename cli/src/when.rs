//! Times given on the command line. One that names no zone is refused, as it could mean any of them.

use headcount_core::time::{parse_duration, parse_timestamp};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

/// For clap's `value_parser`.
pub fn parse(text: &str) -> Result<Timestamp, String> {
    parse_from(text.trim(), Timestamp::now())
}

fn parse_from(text: &str, now: Timestamp) -> Result<Timestamp, String> {
    let lower = text.to_lowercase();
    if lower == "now" {
        return Ok(now);
    }
    if let Some(span) = lower.strip_suffix(" ago") {
        return now.checked_sub(parse_duration(span)?).map_err(|error| error.to_string());
    }
    if let Some(span) = lower.strip_prefix("in ") {
        return now.checked_add(parse_duration(span)?).map_err(|error| error.to_string());
    }
    if let Ok(time) = text.parse() {
        return Ok(time);
    }
    let local = |text: &str| text.trim().replace('/', "-").parse::<DateTime>().ok();
    if let Some((time, zone)) = text.strip_suffix(']').map_or(text.rsplit_once(' '), |text| text.rsplit_once('['))
        && let (Some(time), Ok(zone)) = (local(time), TimeZone::get(zone))
    {
        let once = zone.to_ambiguous_timestamp(time).unambiguous();
        return once
            .map_err(|_| "daylight saving skips or repeats that time; give its offset, as in +01:00".to_owned());
    }
    let is_unix = matches!(text.len(), 10 | 13) && text.bytes().all(|byte| byte.is_ascii_digit());
    let ends_in_zone = lower.ends_with("utc") || lower.ends_with("gmt") || has_offset(text);
    match (parse_timestamp(text), local(text)) {
        (Some(time), _) if is_unix || ends_in_zone => Ok(time),
        (_, Some(time)) => {
            let time = time.strftime("%Y-%m-%dT%H:%M:%S");
            Err(format!("it names no time zone; write {time}Z for UTC, {time}+01:00, or \"{time} Europe/London\""))
        }
        _ => {
            Err("write a time as in 2027-01-04T22:00Z, \"2027-01-04 22:00 Europe/London\", \"20m ago\" or \"in 2h\""
                .into())
        }
    }
}

/// Whether a `Z` or a signed offset follows the hour.
fn has_offset(text: &str) -> bool {
    text.split_once(':').is_some_and(|(_, rest)| rest.contains(['Z', 'z', '+', '-']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_with_a_zone_gives_the_same_instant() {
        let now: Timestamp = "2027-07-05T21:00:00Z".parse().unwrap();
        for text in [
            "2027-07-05T21:00:00Z",
            "2027-07-05t21:00z",
            "2027-07-05T21:00:00.000Z",
            "2027-07-05 22:00+01:00",
            "2027-07-05 17:00:00 -0400",
            "2027-07-05 21:00:00 UTC",
            "2027/07/05 21:00 utc",
            "2027-07-05 22:00 Europe/London",
            "2027-07-05T22:00[Europe/London]",
            "2027-07-05T22:00+01:00[Europe/London]",
            "Mon, 05 Jul 2027 21:00:00 GMT",
            "1814821200",
            "1814821200000",
            "now",
        ] {
            assert_eq!(parse_from(text, now), Ok(now), "{text}");
        }
        assert_eq!(parse_from("1h 30m ago", now).unwrap().to_string(), "2027-07-05T19:30:00Z");
        assert_eq!(parse_from("in 2h", now).unwrap().to_string(), "2027-07-05T23:00:00Z");
    }

    #[test]
    fn a_time_that_could_mean_two_things_is_refused() {
        for (text, cause) in [
            ("2027-07-05T21:00:00", "names no time zone"),
            ("2027-07-05", "names no time zone"),
            ("20270705", "names no time zone"),
            ("2027-10-31 01:30 Europe/London", "daylight saving"),
            ("2027-03-28T01:30[Europe/London]", "daylight saving"),
            ("01/02/2027 10:00 UTC", "write a time"),
            ("22:00", "write a time"),
            ("90", "write a time"),
        ] {
            let error = parse_from(text, Timestamp::UNIX_EPOCH).unwrap_err();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
