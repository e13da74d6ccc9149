//! `headcount simulate`, as a user runs it.

use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;

fn simulate(folder: &Path, arguments: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_headcount"));
    command.current_dir(folder).arg("simulate").args(arguments.split_whitespace()).output().unwrap()
}

fn json(folder: &Path, arguments: &str) -> Value {
    let output = simulate(folder, &format!("{arguments} --json"));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

/// With `trace.csv`: 400 jobs in no order.
fn folder() -> tempfile::TempDir {
    let (folder, mut dice) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(3));
    let rows: String = (0..400).map(|_| format!("{:.3},{:.3}\n", dice.f64() * 9000.0, dice.f64() * 300.0)).collect();
    std::fs::write(folder.path().join("trace.csv"), format!("arrival_s,duration_s\n{rows}")).unwrap();
    folder
}

fn numbers(file: &Path, header: &str) -> Vec<Vec<f64>> {
    let text = std::fs::read_to_string(file).unwrap();
    assert_eq!(text.lines().next(), Some(header));
    text.lines().skip(1).map(|line| line.split(',').map(|cell| cell.parse().unwrap()).collect()).collect()
}

#[test]
fn the_figures_can_be_worked_out_from_the_two_files() {
    let folder = folder();
    let folder = folder.path();
    for billing in ["per-second", "hourly"] {
        let result = json(
            folder,
            &format!(
                "trace.csv --target-wait 120s --billing {billing} --boot 90s --shutdown 10s --min 0 --max 2000 \
                 --job-time 150.333333333333334s --jobs-out jobs.csv --instances-out instances.csv --price 0.5"
            ),
        );
        let trace = numbers(&folder.join("trace.csv"), "arrival_s,duration_s");
        let jobs = numbers(&folder.join("jobs.csv"), "arrival_s,start_s,end_s,instance");
        let instances = numbers(&folder.join("instances.csv"), "instance,launched_s,gone_s");
        for (job, row) in jobs.iter().zip(&trace) {
            let instance = instances.iter().find(|instance| instance[0] == job[3]).unwrap();
            assert!(job[0] == row[0] && (job[2] - job[1] - row[1]).abs() < 1e-6);
            assert!(job[1] >= job[0].max(instance[1] + 90.0) && job[2] <= instance[2]);
        }

        let bill = |life: f64| if billing == "hourly" { (life / 3600.0).ceil() * 3600.0 } else { life.max(60.0) };
        let paid: f64 = instances.iter().map(|instance| bill(instance[2] - instance[1])).sum();
        let mut waits: Vec<f64> = jobs.iter().map(|job| job[1] - job[0]).collect();
        waits.sort_by(f64::total_cmp);
        for (name, expected) in [
            ("jobs", 400.0),
            ("work_s", trace.iter().map(|row| row[1]).sum()),
            ("paid_s", paid),
            ("p50_s", waits[199]),
            ("p95_s", waits[379]),
            ("p99_s", waits[395]),
            ("launches", instances.len() as f64),
            ("cost", paid / 7200.0),
        ] {
            assert!((result[name].as_f64().unwrap() - expected).abs() < 1e-6, "{billing} {name}: {result}");
        }
    }
}

#[test]
fn a_comparison_and_a_sweep_hold_the_same_runs_as_single_commands() {
    let folder = folder();
    let result = json(folder.path(), "trace.csv --compare --sweep=1m,10m");
    let paid = |list: &str, name: &str| {
        result[list].as_array().unwrap().iter().find(|row| row["name"] == name).unwrap()["paid_s"].as_f64().unwrap()
    };
    assert_eq!(result["compare"].as_array().unwrap().len(), 10);
    assert_eq!(paid("compare", "wait-target"), result["paid_s"]);
    assert_eq!(paid("compare", "steps"), json(folder.path(), "trace.csv --rule steps --release auto")["paid_s"]);
    assert_eq!(paid("sweep", "10m"), json(folder.path(), "trace.csv --target-wait 10m")["paid_s"]);
}

#[test]
fn a_pool_comes_from_the_configuration_and_flags_replace_its_settings() {
    let folder = folder();
    let config = "[pools.a]\nfleet = { kind = 'asg', name = 'a' }\nqueues = [{ kind = 'sqs', url = 'a' }]\nmin = 3\nmax = 3\nworkers = 'unknown'";
    std::fs::write(folder.path().join("pools.toml"), config).unwrap();
    let result = json(folder.path(), "trace.csv --config pools.toml");
    assert_eq!((&result["name"], &result["launches"]), (&"queue-size".into(), &3.into()));
    assert_eq!(json(folder.path(), "trace.csv --config pools.toml --min 9 --max 9")["launches"], 9);
}

#[test]
fn flags_are_checked_with_the_rest_of_the_file_and_a_budget_binds() {
    let folder = folder();
    let config = "[pools.a]\nfleet = { kind = 'asg', name = 'a' }\nqueues = [{ kind = 'sqs', url = 'a' }]\n\
                  workers = 'agent'\nbudget = 'all'\nschedule = { periods = [{ start = '0:00', end = '0:00', min = 5 }] }\n\
                  [budgets.all]\nmax = 2";
    std::fs::write(folder.path().join("pools.toml"), config).unwrap();
    assert_eq!(json(folder.path(), "trace.csv --config pools.toml")["launches"], 2);
    let output = simulate(folder.path(), "trace.csv --config pools.toml --max 3");
    assert!(
        output.status.code() == Some(2) && String::from_utf8_lossy(&output.stderr).contains("min (5) exceeds max (3)")
    );
}

#[test]
fn the_manuals_pool_with_a_profile_can_be_compared() {
    let folder = folder();
    let manual = include_str!("../../docs/configuration.md");
    let example = manual.split("```").find_map(|block| block.strip_prefix("toml\n")).unwrap();
    std::fs::write(folder.path().join("pools.toml"), example).unwrap();
    let result = json(folder.path(), "trace.csv --config pools.toml --pool reports --compare");
    assert_eq!(result["compare"].as_array().unwrap().len(), 10);
}

#[test]
fn the_default_rule_starts_ten_long_jobs_within_ten_minutes() {
    let folder = folder();
    std::fs::write(folder.path().join("long.csv"), format!("arrival_s,duration_s\n{}", "0,1800\n".repeat(10))).unwrap();
    for workers in ["agent", "unknown", "self-protecting", "interruptible"] {
        let config = "[pools.a]\nfleet = { kind = 'asg', name = 'a' }\nqueues = [{ kind = 'sqs', url = 'a' }]";
        std::fs::write(folder.path().join("pools.toml"), format!("{config}\nworkers = '{workers}'")).unwrap();
        let longest_wait =
            |more| json(folder.path(), &format!("long.csv --config pools.toml {more}"))["max_s"].as_f64();
        assert!(longest_wait("").unwrap() <= 600.0, "{workers}");
        assert!(longest_wait("--rule {kind='queue-size',max_wait='off'}").unwrap() > 3600.0, "{workers}");
    }
}

#[test]
fn it_says_which_workers_it_assumed() {
    let folder = folder();
    let text = |arguments| String::from_utf8(simulate(folder.path(), arguments).stdout).unwrap();
    assert!(text("trace.csv").contains("assumed workers = \"agent\""));
    assert!(!text("trace.csv --workers agent").contains("assumed"));
    assert_eq!(json(folder.path(), "trace.csv")["workers"], "agent");
}

#[test]
fn flags_name_a_traces_columns_and_its_unit() {
    let folder = folder();
    std::fs::write(folder.path().join("own.csv"), "in,took,began,done\n0,1500,10,14\n5,,20,\n").unwrap();
    let work = |flags| json(folder.path(), &format!("own.csv --arrival-column in --skip-unfinished {flags}"));
    assert_eq!(work("--duration-column took --duration-unit ms")["work_s"], 1.5);
    let result = work("--start-column began --end-column done");
    assert_eq!((&result["work_s"], &result["notes"][0]), (&4.0.into(), &"unfinished jobs left out: 1".into()));
}

#[test]
fn the_report_stands_alone_and_keeps_a_name_as_text() {
    let folder = folder();
    std::fs::rename(folder.path().join("trace.csv"), folder.path().join("<script>.csv")).unwrap();
    json(folder.path(), "<script>.csv --compare --report report.html");
    let page = std::fs::read_to_string(folder.path().join("report.html")).unwrap();
    assert_eq!(page.matches("<svg").count(), 4);
    assert!(page.contains("&lt;script&gt;.csv") && page.contains("KEDA (model)"));
    assert!(["<script", "src=", "href=", "url("].iter().all(|loads| !page.contains(loads)));
}

#[test]
fn with_no_trace_it_replays_the_built_in_workload() {
    let output = simulate(&std::env::temp_dir(), "");
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success() && text.contains("Built-in workload") && text.contains("worker-hours"), "{text}");
}

#[test]
fn bad_input_exits_2_and_writes_nothing() {
    let folder = folder();
    std::fs::write(folder.path().join("bad.csv"), "arrival_s,duration_s\n1,2\n3,x\n").unwrap();
    for (arguments, message) in [
        ("bad.csv", "bad.csv: line 3: the duration \"x\""),
        ("absent.csv", "cannot read absent.csv"),
        ("trace.csv --min 5 --max 2", "error: min (5) exceeds max (2)"),
        ("trace.csv --target-wait 0s", "wait (0s)"),
        ("trace.csv --sweep=0s", "wait (0s)"),
        ("trace.csv --price=-1", "price"),
        ("trace.csv --boot 30d", "boot time"),
        ("trace.csv --rule fastest", "fastest"),
        ("trace.csv --report ./trace.csv", "already uses that file"),
        ("trace.csv --report absent/report.html", "folder does not exist"),
    ] {
        let output = simulate(folder.path(), &format!("{arguments} --jobs-out jobs.csv"));
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && said.contains(message), "{arguments}: {said}");
        assert!(output.stdout.is_empty() && !folder.path().join("jobs.csv").exists());
    }
}
