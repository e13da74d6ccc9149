//! What the configuration accepts, and how it refuses the rest.

use headcount_core::spec::{Pool, Release, WorkerMode};
use headcount_runtime::Config;

const FLEET: &str = "fleet = { kind = 'asg', name = 'workers' }";
const QUEUE: &str = "queues = [{ kind = 'sqs', url = 'jobs' }]";
const NIGHTS: &str = "queues = [{ kind = 'sqs', url = 'jobs', profile = 'nights' }]";

/// A file whose pool "p" has these settings. Other sections may follow them.
fn file(settings: &str) -> String {
    let queues = if settings.contains("queues =") { "" } else { QUEUE };
    let fleet = if settings.contains("fleet =") { "" } else { FLEET };
    let own_settings = settings.split("\n[").next().unwrap();
    let workers = if own_settings.contains("workers =") { "" } else { "workers = 'unknown'" };
    format!("[pools.p]\n{fleet}\n{queues}\n{workers}\n{settings}")
}

fn pool(settings: &str) -> Pool {
    Config::parse(&file(settings)).unwrap_or_else(|error| panic!("{error}")).pools.remove("p").unwrap()
}

#[test]
fn the_defaults_are_the_documented_ones() {
    let pool = pool("");
    assert_eq!((pool.min.0, pool.max.0, pool.slots.0, pool.workers), (1, 20, 1, WorkerMode::Unknown));
    assert_eq!((pool.rule.kind(), pool.interval.as_secs()), ("queue-size", 10));
}

#[test]
fn the_default_release_follows_the_rule_and_the_fleet() {
    for (settings, release) in [
        ("", Release::Minute55),
        ("rule = { kind = 'wait-target', wait = '2m' }", Release::Auto),
        ("workers = 'self-protecting'", Release::WhenIdle),
        ("fleet = { kind = 'ecs', service = 's' }", Release::WhenIdle),
    ] {
        assert_eq!(pool(settings).release, release, "{settings}");
    }
}

#[test]
fn a_mistake_is_named_with_its_value_and_its_fix() {
    let period = |keys: &str| format!("[profiles.nights]\nperiods = [{{ {keys} }}]");
    let capped = |caps: &str| period(&format!("start = '0:00', end = '0:00', {caps}"));
    for (settings, expected) in [
        ("min = 8\nmax = 4".to_owned(), "pool \"p\": min (8) exceeds max (4); lower min or raise max"),
        ("min = -1".into(), "pools.p.min: invalid value: integer `-1`, expected a whole number"),
        ("max = 10001".into(), "max (10001) is out of range; use 0 to 10000"),
        ("slots = 0".into(), "slots (0) is out of range"),
        ("maxx = 3".into(), "unknown field `maxx`"),
        ("idle_time = 5".into(), "idle_time: \"5\" is not a duration; write a number with its unit"),
        ("workers = 'agents'".into(), "unknown value `agents`; did you mean `agent`?"),
        ("rule = { kind = 'queue' }".into(), "unknown kind `queue`"),
        (
            "rule = { kind = 'queue-size', items_per_instance = 'ten' }".into(),
            "items_per_instance: invalid type: string \"ten\"",
        ),
        ("rule = { kind = 'queue-size', items_per_instance = 0 }".into(), "items_per_instance (0) is out of range"),
        ("rule = { kind = 'item-age', max_age = '1m', regexp = 'a+' }".into(), "has no capture group"),
        ("rule = { kind = 'item-age', max_age = '1m', regexp = '(a' }".into(), "the regexp (a cannot be used"),
        ("rule = { kind = 'steps', steps = {} }".into(), "the table is empty"),
        ("rule = { kind = 'steps', steps = { 0 = 1 } }".into(), "would grow an idle fleet"),
        ("rule = { kind = 'ratios', ratios = { 1 = 5, 10 = 2 } }".into(), "ratios falls to 2 workers at 10 jobs"),
        ("workers = 'self-protecting'\nrelease = 'minute-55'".into(), "use release \"when-idle\""),
        ("queues = []".into(), "it has 0 queues"),
        ("queues = [{ kind = 'sqs', url = 'my jobs' }]".into(), "url (\"my jobs\") is no SQS queue"),
        ("audit_queue = 'https://sqs.test/1/jobs'".into(), "is also a job queue"),
        ("budget = 'all'".into(), "add [budgets.all]"),
        ("min = 3\nbudget = 'all'\n[budgets.all]\nmax = 2".into(), "mins add up to 3, over max (2)"),
        (NIGHTS.into(), "add [profiles.nights]"),
        (
            period("start = '25:00', end = '1:00'"),
            "line 6: profiles.nights.periods.start: \"25:00\" is not a time of day",
        ),
        (period("days = ['funday'], start = '1:00', end = '2:00'"), "\"funday\" is not a day"),
        ("[profiles.nights]\ntime_zone = 'Europe/Berlim'".into(), "\"Europe/Berlim\" is not a time zone"),
        (format!("{NIGHTS}\n{}", period("start = '1:00', end = '2:00'")), "min (1) keeps workers that would take jobs"),
        (format!("{NIGHTS}\nslots = 4\n{}", capped("max_node_threads = 2")), "max_node_threads (2) below slots (4)"),
        (
            format!("{NIGHTS}\n{}\nnode_group = 'g'\n[node_groups.g]\ninclude = [{{ id = 'a' }}]", capped("")),
            "needs agents",
        ),
        (format!("{FLEET}\n{QUEUE}\n[pools.q]\n{FLEET}\n{QUEUE}\nworkers = 'agent'"), "also steers"),
    ] {
        let error = Config::parse(&file(&settings)).map(drop).expect_err(&settings).to_string();
        assert!(error.contains(expected), "expected {expected:?} in: {error}");
    }
}

#[test]
fn a_password_typed_into_the_file_is_not_repeated() {
    for password in ["'hunter2'", "hunter2", "73737373"] {
        let queue = format!(
            "kind = 'rabbitmq', url = 'http://h', vhost = '/', name = 'q', username = 'u', password = {password}"
        );
        let error = Config::parse(&file(&format!("queues = [{{ {queue} }}]"))).map(drop).unwrap_err().to_string();
        assert!(error.starts_with("line 5") && !error.contains(password.trim_matches('\'')), "{error}");
    }
}

#[test]
fn a_file_is_read_as_people_save_it() {
    let text = format!("\u{feff}{}", file("workers = 'Agent'\nrule = { kind = 'Queue-Size' }").replace('\n', "\r\n"));
    assert_eq!(Config::parse(&text).unwrap().pools["p"].workers, WorkerMode::Agent);
}

#[test]
fn a_queue_is_given_by_url_arn_or_name() {
    for address in
        ["https://sqs.eu-west-1.amazonaws.com/111122223333/jobs", "arn:aws:sqs:eu-west-1:111122223333:jobs", "jobs"]
    {
        assert_eq!(pool(&format!("queues = [{{ kind = 'sqs', url = '{address}' }}]")).queues[0].name, "jobs");
    }
}

#[test]
fn settings_without_effect_are_warned_of() {
    let fifo = "queues = [{ kind = 'sqs', url = 'a.fifo' }]";
    let hidden = "[{ start = '9:00', end = '17:00' }, { days = 'sat', start = '10:00', end = '12:00' }]";
    for (settings, expected) in [
        ("rule = { kind = 'item-age', max_age = '1m', algorithm = 'max_10' }".to_owned(), "algorithm has no effect"),
        (
            format!("{fifo}\nrule = {{ kind = 'item-age', max_age = '1m', regexp = '(.)' }}"),
            "no effect on queue \"a.fifo\"",
        ),
        ("[profiles.idle]".into(), "profile \"idle\" never opens: it has no periods"),
        (format!("[profiles.day]\nperiods = {hidden}"), "period 2 is hidden"),
    ] {
        let warnings = Config::parse(&file(&settings)).unwrap().warnings();
        assert!(
            matches!(&warnings[..], [only] if only.to_string().contains(expected)),
            "expected {expected:?} in: {warnings:?}"
        );
    }
}

#[test]
fn workers_is_never_guessed_but_what_a_stack_stored_goes_on() {
    let text = format!("[pools.p]\n{FLEET}\n{QUEUE}\nboot_time = '20m'");
    let error = Config::parse(&text).unwrap_err().to_string();
    for (word, _) in WorkerMode::CHOICES {
        assert!(error.contains(&format!("workers = \"{word}\" if ")), "{error}");
        Config::parse(&file(&format!("workers = '{word}'"))).unwrap();
    }
    let stored = &Config::parse_stored(&text).unwrap().pools["p"];
    assert!(stored.workers == WorkerMode::Unknown && stored.boot_deadline > stored.boot_time);
}

#[test]
fn a_boot_that_is_longer_than_its_deadline_is_refused() {
    let error = Config::parse(&file("boot_time = '20m'")).unwrap_err().to_string();
    assert!(error.contains("boot_time (20m) exceeds boot_deadline (15m)"), "{error}");
    assert_eq!(pool("boot_deadline = '30s'").boot_time.as_secs(), 30, "the default guess gives way");
}

#[test]
fn a_max_wait_that_is_no_time_names_off() {
    let error = Config::parse(&file("rule = { kind = 'queue-size', max_wait = 'never' }")).unwrap_err().to_string();
    assert!(error.contains("max_wait") && error.contains("\"never\"") && error.contains("\"off\""), "{error}");
}
