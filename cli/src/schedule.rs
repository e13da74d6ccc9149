//! `headcount schedule`: each profile's week as a picture, or what it allows at one time. It reads only the file.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, ensure};
use console::style;
use headcount_core::spec::{Days, Hours, Opening, Profile, hidden_periods, period_at_minute};
use headcount_engine::printable;
use headcount_runtime::Config;
use jiff::Timestamp;

use crate::config_file::ConfigFile;
use crate::{Globals, Usage, output, when};

const DAYS: [&str; 7] = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];
const MINUTES_PER_DAY: u32 = 24 * 60;
const MINUTES_PER_CELL: u32 = 30;
/// One for each period, so that the picture needs no colour.
const MARKS: [char; 8] = ['█', '▒', '▀', '▄', '░', '▓', '#', '='];
const CLOSED: char = '·';

#[derive(Debug, clap::Args)]
pub struct Args {
    /// As in 2027-01-04T22:00Z, "2027-01-04 22:00 Europe/London" or "in 2h". With --json the default is now
    #[arg(long, value_name = "TIME", value_parser = when::parse)]
    at: Option<Timestamp>,
}

impl Args {
    pub fn run(self, globals: &Globals) -> Result<ExitCode> {
        let file = ConfigFile::named(globals)?;
        let config = file.parse(&file.text()?)?;
        let name = &file.name;
        let is_empty = config.pools.is_empty() && config.profiles.is_empty();
        ensure!(!is_empty, Usage(format!("{name} has no pools and no profiles; add a [profiles.NAME] table")));
        let time = self.at.unwrap_or_else(Timestamp::now);
        let openings: BTreeMap<_, _> = config.profiles.iter().map(|(name, profile)| (name, profile.at(time))).collect();
        output::result(globals.json, &openings, || {
            let line = |(name, profile): (&String, &Arc<Profile>)| {
                format!("{}: {}\n", printable(name), describe_at(profile, time))
            };
            let text =
                if self.at.is_some() { config.profiles.iter().map(line).collect() } else { weeks(&config, time) };
            if text.is_empty() { "There are no profiles, so every queue is always open.\n".to_owned() } else { text }
        })?;
        Ok(ExitCode::SUCCESS)
    }
}

/// What the profile allows at `time`, and until when.
fn describe_at(profile: &Profile, time: Timestamp) -> String {
    let opening = profile.at(time);
    if !opening.admits_jobs() {
        return profile.next_opening(time).map_or("closed, and never opens".into(), |at| format!("closed until {at}"));
    }
    let until = profile.next_change(time).map_or(String::new(), |change| {
        format!(" until {} {}", profile.time_zone.0.to_datetime(change).strftime("%a %H:%M"), profile.time_zone)
    });
    format!("open{until}; {}", caps(opening))
}

fn caps(opening: Opening) -> String {
    match (opening.max_node_threads, opening.max_cluster_threads) {
        _ if !opening.open => "closed, as the node group is disabled".to_owned(),
        (None, None) => "no caps".to_owned(),
        (Some(node), None) => format!("at most {node} at once on a worker"),
        (None, Some(cluster)) => format!("at most {cluster} at once in all"),
        (Some(node), Some(cluster)) => format!("at most {node} at once on a worker, {cluster} in all"),
    }
}

fn weeks(config: &Config, now: Timestamp) -> String {
    let mut users = BTreeMap::<&str, Vec<&str>>::new();
    for pool in config.pools.values() {
        for lane in pool.lanes.iter().filter(|lane| lane.profile.is_some()) {
            let queues = lane.queues.iter().map(|&index| pool.queues[index].name.as_str());
            users.entry(&lane.name).or_default().extend(queues);
        }
    }
    let mut pictures = Vec::new();
    for (name, profile) in &config.profiles {
        let group =
            profile.node_group.as_ref().map_or("every worker".to_owned(), |group| format!("node group {group}"));
        let queues = users.get(name.as_str()).map_or("no queue".to_owned(), |queues| queues.join(", "));
        let about = printable(&format!("{}, on {group}, for {queues}", profile.time_zone));
        let legend = |period| {
            let opening = profile.opening(Some(period));
            Legend { is_drawn: opening.admits_jobs(), allows: caps(opening) }
        };
        let title = style(printable(name)).bold();
        let week = week(&profile.periods, legend);
        pictures.push(format!("{title}: {about}\n{week}  Now {}.\n", describe_at(profile, now)));
    }
    for (pool, schedule) in config.pools.values().filter_map(|pool| Some((pool, pool.schedule.as_ref()?))) {
        let legend = |period: usize| {
            let (min, max) = schedule.periods[period].bounds(pool.min.0, pool.max.0);
            Legend { is_drawn: true, allows: format!("{min} to {max} workers") }
        };
        let title = style(&pool.name).bold();
        let zone = &schedule.time_zone;
        let week = week(&schedule.periods, legend);
        pictures.push(format!(
            "pool {title}: {zone}\n{week}  {CLOSED} otherwise {} to {} workers\n",
            pool.min.0, pool.max.0
        ));
    }
    pictures.join("\n")
}

/// One period's line under the picture.
struct Legend {
    is_drawn: bool,
    allows: String,
}

fn week<'a, P>(periods: &'a [P], legend: impl Fn(usize) -> Legend) -> String
where
    &'a P: Into<Hours>,
{
    let legends: Vec<Legend> = (0..periods.len()).map(legend).collect();
    let hours: Vec<Hours> = periods.iter().map(Into::into).collect();
    let mark = |period: usize| if legends[period].is_drawn { MARKS[period % MARKS.len()] } else { CLOSED };
    let mut text = format!("      {}24\n", (0..24).step_by(3).map(|hour| format!("{hour:<6}")).collect::<String>());
    for (midnight, day) in (0..).step_by(MINUTES_PER_DAY as usize).zip(DAYS) {
        let cell = |from: u32| {
            // A period shorter than a cell still shows.
            let starts =
                hours.iter().map(|hours| hours.start.minutes).filter(|at| (from..from + MINUTES_PER_CELL).contains(at));
            let mut in_force =
                [from].into_iter().chain(starts).filter_map(|at| period_at_minute(periods, midnight + at));
            in_force.find(|&period| legends[period].is_drawn).map_or(CLOSED, mark)
        };
        text += &format!(
            "  {day} {}\n",
            (0..MINUTES_PER_DAY).step_by(MINUTES_PER_CELL as usize).map(cell).collect::<String>()
        );
    }
    let hidden = hidden_periods(periods);
    for (period, Hours { days, start, end }) in hours.iter().enumerate() {
        let allows = &legends[period].allows;
        let hidden = if hidden.contains(&period) { " (hidden by earlier periods)" } else { "" };
        text += &format!("  {} {} {start}-{end}: {allows}{hidden}\n", mark(period), day_names(*days));
    }
    text
}

fn day_names(days: Days) -> String {
    let days: Vec<usize> = (0..7).filter(|&day| days.contains(day as u32)).collect();
    let run = |run: &[usize]| match *run {
        [first, _, .., last] => format!("{}-{}", DAYS[first], DAYS[last]),
        _ => run.iter().map(|&day| DAYS[day]).collect::<Vec<_>>().join(", "),
    };
    days.chunk_by(|a, b| a + 1 == *b).map(run).collect::<Vec<_>>().join(", ")
}
