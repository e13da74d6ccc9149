//! Every valid configuration can be replayed, compared and drawn.

use std::time::Duration;

use fastrand::Rng;
use headcount_config::simulated::Config;
use headcount_core::Billing;
use headcount_core::spec::{Pool, WorkerMode};
use headcount_simulator::study::{Findings, Study};
use headcount_simulator::{Setup, Trace, replay, report};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const ABILITIES: [&str; 8] = [
    "keeps_excess",
    "has_unique_ids",
    "may_bill_hourly",
    "defaults_to_minute_55",
    "defaults_to_whole_zones",
    "lets_jobs_finish",
    "has_no_set_size",
    "has_protection",
];
const SPANS: [&str; 6] = ["'1ns'", "'1s'", "'45s'", "'5m'", "'2h'", "'30d'"];
const COUNTS: [&str; 4] = ["1", "3", "10", "1000000000"];
const THREADS: [&str; 4] = ["1", "2", "40", "4294967295"];

struct Dice(Rng);

impl Dice {
    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.0.usize(..choices.len())]
    }

    /// Each setting is left to its default half of the time. `end` follows each that is not.
    fn some(&mut self, end: &str, settings: &[(&str, &[&str])]) -> String {
        let line =
            |(key, values): &(&str, &[&str])| self.0.bool().then(|| format!("{key} = {}{end}", self.pick(values)));
        settings.iter().filter_map(line).collect()
    }

    fn rule(&mut self) -> String {
        let bands: &[&str] = &["{ 1 = 1 }", "{ 1 = 2, 5 = 30 }", "{ 1000000000000 = 10000 }"];
        let (needed, more) = match self.0.u8(..6) {
            0 => {
                let settings: [(_, &[_]); 3] = [
                    ("items_per_instance", &COUNTS),
                    ("max_wait", &[&SPANS[..], &["'off'"]].concat()),
                    ("count_running", &["true"]),
                ];
                ("kind = 'queue-size'".to_owned(), self.some(", ", &settings))
            }
            1 => {
                let more =
                    self.some(", ", &[("resize_by", &["2", "10000"]), ("calm_time", &SPANS), ("sample", &["true"])]);
                (format!("kind = 'item-age', max_age = {}", self.pick(&SPANS)), more)
            }
            2 => ("kind = 'steps'".to_owned(), self.some(", ", &[("steps", bands), ("cooldown", &SPANS)])),
            3 => ("kind = 'ratios'".to_owned(), self.some(", ", &[("ratios", bands)])),
            4 => (format!("kind = 'add-remove', length = {}", self.pick(&COUNTS)), String::new()),
            _ => {
                let more =
                    self.some(", ", &[("wait", &SPANS), ("job_time", &SPANS), ("spare_cap", &["0.0", "0.5", "1e6"])]);
                ("kind = 'wait-target'".to_owned(), more)
            }
        };
        format!("{{ {more}{needed} }}")
    }

    /// Every period comes round each day, so that no replay waits for a week.
    fn periods(&mut self, settings: &[(&str, &[&str])]) -> String {
        let hours = ["start = '0:00', end = '0:00'", "start = '0:10', end = '8:00'", "start = '16:00', end = '0:20'"];
        let count = self.0.usize(1..3);
        let periods = (0..count).map(|_| format!("{{ {}{} }}", self.some(", ", settings), self.pick(&hours)));
        format!("periods = [{}]", periods.collect::<Vec<_>>().join(", "))
    }

    fn file(&mut self) -> String {
        // A replay's time goes by its ticks and its workers, so one of the two stays small.
        let (interval, max) = match self.0.u8(..16) {
            0 => ("1h", "10000"),
            1 => ("10s", "3"),
            _ => (self.pick(&["1m", "5m"]), self.pick(&["1", "4", "30"])),
        };
        let queue = |number| {
            let lane = self.pick(&["", "", "", ", profile = 'a'", ", profile = 'b'", ", weight = 1000000"]);
            format!("{{ kind = 'custom', name = 'q{number}'{lane} }}")
        };
        let queues: Vec<String> = (0..3).map(queue).collect();
        let queues = queues[..self.0.usize(1..=3)].join(", ");
        let abilities = ABILITIES.map(|ability| format!("{ability} = {}", self.0.bool())).join(", ");
        let fleet = format!("kind = 'simulated', name = 'f', abilities = {{ {abilities} }}");
        let rule = self.rule();
        let workers = self.pick(&WorkerMode::CHOICES.map(|(word, _)| word));
        let mut file = format!(
            "interval = '{interval}'\n[budgets.all]\nmax = {}\n[pools.p]\nfleet = {{ {fleet} }}\nqueues = [{queues}]\n\
             rule = {rule}\nworkers = '{workers}'\nmax = {max}\nmin = {}\n",
            self.pick(&["1", "4294967295"]),
            self.pick(&["0", "0", "1", "3"]),
        );
        let schedule = format!("{{ {} }}", self.periods(&[("min", &["0", "2"]), ("max", &["1", "9"])]));
        file += &self.some(
            "\n",
            &[
                ("slots", &["2", "8", "10000"]),
                ("release", &["'minute-55'", "'when-idle'", "'auto'"]),
                ("idle_time", &[&SPANS[..], &["'0s'"]].concat()),
                ("boot_time", &["'0s'", "'1s'", "'10m'"]),
                ("boot_deadline", &["'10m'", "'30d'"]),
                ("round_to_zones", &["true"]),
                ("unreadable_floor", &["1"]),
                ("hourly_price", &["0.0", "5e-324", "0.17", "999999.0"]),
                ("budget", &["'all'"]),
                ("dry_run", &["true"]),
                ("schedule", &[&schedule]),
            ],
        );
        for profile in ["a", "b"] {
            let periods = self.periods(&[("max_node_threads", &THREADS), ("max_cluster_threads", &THREADS)]);
            let zones = ["'Europe/London'", "'Pacific/Kiritimati'"];
            let more = self.some("\n", &[("node_group", &["'g'"]), ("time_zone", &zones), ("weight", &["1000000"])]);
            file += &format!("[profiles.{profile}]\n{periods}\n{more}");
        }
        let members = ["include = [{ tag = 'gpu' }]", "include = [{ id = 'i-1' }]", "exclude = [{ zone = 'a' }]", ""];
        file + "[node_groups.g]\n" + self.pick(&members)
    }

    fn valid_pool(&mut self) -> (String, Pool) {
        loop {
            let file = self.file();
            if let Ok(mut config) = Config::parse(&file) {
                return (file, config.pools.remove("p").unwrap());
            }
        }
    }

    fn trace(&mut self, pool: &Pool) -> Trace {
        let mut csv = "arrival_s,duration_s,queue\n".to_owned();
        for _ in 0..self.0.usize(1..30) {
            let (arrival, duration) =
                (self.pick(&["0", "1", "590", "1100", "4000"]), self.pick(&["0", "0.001", "40", "900"]));
            csv += &format!("{arrival},{duration},q{}\n", self.0.usize(..pool.queues.len()));
        }
        Trace::read(csv.as_bytes()).unwrap()
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 0,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_valid_pool_gives_a_result(seed: u64) {
        let mut dice = Dice(Rng::with_seed(seed));
        let (file, pool) = dice.valid_pool();
        let trace = dice.trace(&pool);
        let setup = Setup {
            billing: if dice.0.bool() { Billing::Hourly } else { Billing::PerSecond },
            boot: pool.boot_time,
            counts_late: Duration::from_secs(if dice.0.bool() { 0 } else { 60 }),
            ..Setup::default()
        };
        // Shown only if the test fails.
        println!("{file}");
        let wait = Duration::from_secs(120);
        let study = Study { trace: &trace, pool: &pool, setup: &setup, wait, names_release: file.contains("release =") };
        let run = replay(&trace, &pool, &setup);
        prop_assert!(run.is_ok(), "{run:?}\n{file}");
        let run = run.unwrap();

        let rivals = study.rivals();
        let rival = study.try_out(&rivals[dice.0.usize(..rivals.len())], &mut |_| {});
        prop_assert!(rival.is_ok(), "{rival:?}\n{file}");
        let findings = Findings { own: study.own_row(&run), compare: vec![rival.unwrap()], sweep: Vec::new() };
        prop_assert_eq!(findings.own.score.jobs, trace.jobs().len());
        prop_assert!(!report::page("any", &study, &run, &findings).contains("NaN"));
    }
}
