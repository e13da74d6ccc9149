//! The configuration that a seed picks.

use fastrand::Rng;
use headcount_core::config::Config;

/// A Monday. The periods below change during the storm that follows.
pub const START: &str = "2027-01-04T12:00:00Z";

const RULES: [&str; 7] = [
    "'queue-size', items_per_instance = 2",
    "'item-age', max_age = '30s', resize_by = 2, calm_time = '1m'",
    "'steps', steps = { 1 = 1, 10 = 3 }",
    "'ratios', ratios = { 1 = 1, 4 = 3, 12 = 6 }",
    "'add-remove', length = 2",
    "'wait-target', wait = '30s'",
    "'wait-target', wait = '2m'",
];

const SHARED: &str = "
[budgets.all]
max = 6

[node_groups.most]
exclude = [{ zone = 'c' }]

[profiles.capped]
node_group = 'most'
periods = [
    { start = '12:00', end = '12:07', max_cluster_threads = 5 },
    { start = '12:07', end = '12:12', max_cluster_threads = 2, max_node_threads = 1 },
    { start = '12:16', end = '12:00', max_cluster_threads = 3 },
]
";

pub fn configuration(rng: &mut Rng) -> String {
    let interval = ["10s", "10s", "60s"][rng.usize(..3)];
    let pools = match rng.u8(..10) {
        0..5 => pool("a", "{ kind = 'custom', name = 'a' }", rng),
        5..8 => pool("a", "{ kind = 'custom', name = 'a', profile = 'capped' }, { kind = 'custom', name = 'b' }", rng),
        _ => ["a", "b"]
            .map(|name| {
                let pool = pool(name, &format!("{{ kind = 'custom', name = '{name}' }}"), rng);
                format!("{pool}budget = 'all'\npriority = {}\n", rng.u8(..2))
            })
            .concat(),
    };
    format!("interval = '{interval}'\n{pools}{SHARED}")
}

fn pool(name: &str, queues: &str, rng: &mut Rng) -> String {
    let (rule, min, slots) = (RULES[rng.usize(..RULES.len())], rng.u8(..3), [1, 1, 3][rng.usize(..3)]);
    let release = if rng.u8(..8) == 0 { "minute-55" } else { "when-idle" };
    format!(
        "[pools.{name}]\nfleet = {{ kind = 'asg', name = '{name}' }}\nqueues = [{queues}]\nrule = {{ kind = {rule} }}\n\
         min = {min}\nmax = 6\nslots = {slots}\nworkers = 'agent'\nrelease = '{release}'\nidle_time = '20s'\n\
         boot_deadline = '4m'\n"
    )
}

pub fn parse(text: &str) -> Config {
    Config::parse(text).unwrap_or_else(|error| panic!("{error}\n{text}"))
}
