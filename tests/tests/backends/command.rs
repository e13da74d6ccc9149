//! The command queue and the command fleet, against shell scripts.

use std::collections::BTreeSet;
use std::fs;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use headcount_core::{FailureKind, Victims};
use headcount_engine::{Fleet, Queue};
use headcount_testbed::{Scratch, wait_until};
use headcount_tests::contract::{Fault, FleetDriver, QueueDriver, check_fleet, check_queue};
use serde_json::json;

use crate::site::Site;
use crate::support::*;

fn script(text: &str) -> String {
    format!(r#"kind = "command", command = ["sh", "-c", {text:?}]"#)
}

struct Counts {
    folder: Scratch,
    waiting: u64,
    running: u64,
}

impl Counts {
    /// As an editor on Windows would save it.
    fn set(&mut self, waiting: u64, running: u64) -> Result<()> {
        (self.waiting, self.running) = (waiting, running);
        self.folder.write("a; b", format!("\u{feff}{{\"waiting\": {waiting}, \"running\": {running}}}\r\n")).map(drop)
    }
}

#[async_trait(?Send)]
impl QueueDriver for Counts {
    async fn connect(&self) -> Result<Arc<dyn Queue>> {
        queue(&format!(r#"kind = "command", command = ["cat", {:?}]"#, self.folder.path().join("a; b")))
    }

    async fn connect_with(&self, fault: Fault) -> Result<Option<Arc<dyn Queue>>> {
        (fault == Fault::Unreachable).then(|| queue(r#"kind = "command", command = "/no/such/program""#)).transpose()
    }

    async fn send(&mut self, jobs: u64) -> Result<()> {
        self.set(self.waiting + jobs, self.running)
    }

    async fn take(&mut self, jobs: u64) -> Result<()> {
        self.set(self.waiting - jobs, self.running + jobs)
    }

    async fn finish(&mut self) -> Result<()> {
        self.set(self.waiting, 0)
    }
}

#[tokio::test]
async fn the_queue_keeps_the_contract() -> Result<()> {
    let mut counts = Counts { folder: Scratch::new()?, waiting: 0, running: 0 };
    counts.finish().await?;
    check_queue(counts).await
}

#[tokio::test]
async fn output_that_is_no_count_is_never_zero() {
    for (text, words) in [
        ("true", "not JSON"),
        ("echo {}", "missing field `waiting`"),
        (r#"echo '{"waiting": null}'"#, "a wrong value"),
        (r#"echo '{"waiting": -1}'"#, "a wrong value"),
        (r#"echo '{"waiting": 0, "runing": 2}'"#, "unknown field `runing`"),
        (r#"echo '{"waiting": 0}'; echo no route >&2; exit 3"#, "(exit status: 3): no route"),
        ("yes", "more than 16 MiB"),
    ] {
        assert_fails(read(&script(text)).await, FailureKind::Uncertain, words);
    }
}

#[tokio::test]
async fn a_program_that_hangs_is_ended_with_its_children() -> Result<()> {
    let folder = Scratch::new()?;
    let lock = folder.write("lock", "")?;
    let hung = read(&script(&format!("exec 3>{lock:?}; flock 3; sleep 600 & wait"))).await;
    assert_fails(hung, FailureKind::Uncertain, "no answer within");
    wait_until("the child to end", || fs::File::open(&lock).is_ok_and(|file| file.try_lock().is_ok()))
}

#[tokio::test]
async fn a_delayed_job_holds_a_release_only_if_it_is_due_soon() -> Result<()> {
    let counts = async |more: &str| read(&script(&format!(r#"echo '{{"waiting": 0, "running": 0, {more}}}'"#))).await;
    let later = counts(r#""delayed": 5"#).await?;
    assert_eq!((later.delayed, later.due_later, later.is_quiet()), (5, 5, true));
    let soon = counts(r#""delayed": 5, "due_soon": 2, "needs_worker": true"#).await?;
    assert_eq!((soon.delayed, soon.due_later, soon.is_quiet(), soon.needs_worker), (5, 3, false, true));
    Ok(())
}

#[tokio::test]
async fn a_program_may_print_totals() -> Result<()> {
    let reading = read(&script(r#"echo '{"waiting": 0, "finished": 812, "longest_running_seconds": 4.5}'"#)).await?;
    assert_eq!((reading.finished, reading.longest_running), (Some(812), Some(Duration::from_millis(4500))));
    let reading = read(&script(r#"echo '{"waiting": 0, "finished": null}'"#)).await?;
    assert_eq!((reading.finished, reading.longest_running), (None, None));
    Ok(())
}

#[tokio::test]
async fn status_says_that_figures_from_counts_are_estimates() -> Result<()> {
    let site =
        Site::needing(0, "kind = 'command', get = ['echo', '2'], set = 'true'", "rule = { kind = 'wait-target' }")?;
    until(async || {
        let counts = json!({ "waiting": fastrand::u8(..9), "running": fastrand::u8(1..3) });
        site.folder.write("counts", counts.to_string())?;
        site.tick()?;
        let status = site.headcount("status jobs")?.output()?.stdout;
        let is_marked = |line: &str| line.contains("95% started") && line.ends_with("(estimated from the counts)");
        Ok(String::from_utf8(status)?.lines().any(is_marked))
    })
    .await
}

#[tokio::test]
async fn a_worker_may_say_why_it_cannot_work() -> Result<()> {
    let workers =
        json!([{ "id": "a" }, { "id": "b", "trouble": "disk full" }, { "id": "c", "trouble": "x".repeat(9000) }]);
    let size = json!({ "size": 3, "workers": workers });
    let reading = observe(&fleet(&format!("kind = 'command', get = ['echo', '{size}'], set = 'true'"))?).await?;
    assert_eq!(troubles(&reading), [None, Some("disk full"), Some(&*"x".repeat(300))]);
    Ok(())
}

#[tokio::test]
async fn a_worker_may_give_its_host_and_its_processes() -> Result<()> {
    let size = json!({ "size": 1, "workers": [{ "id": "a", "host": "box", "pids": [12, 13] }] });
    let reading = observe(&fleet(&format!("kind = 'command', get = ['echo', '{size}'], set = 'true'"))?).await?;
    assert_eq!(reading.workers[0].host_names, ["box"]);
    assert_eq!(reading.workers[0].process_ids, [12, 13]);
    Ok(())
}

#[tokio::test]
async fn a_password_that_is_written_into_the_program_is_never_shown() {
    for word in ["PGPASSWORD=hunter2;./count", "postgres://app:hunter2@db/jobs", "count --password hunter2"] {
        let settings = format!("kind = 'command', command = [{word:?}]");
        let shown = match pool_with_queue(&settings) {
            Ok(pool) => format!("{} {:?}", pool.queues[0].identity.clone(), read(&settings).await),
            Err(refusal) => refusal.to_string(),
        };
        assert!(!shown.contains("hunter2"), "{shown}");
    }
}

/// Each file in a folder is a worker.
struct Files {
    folder: Scratch,
    victims: Victims,
}

const FLEET: &str = r#"cd "$FOLDER/$HEADCOUNT_POOL" || exit 1
case $1 in
  size) ls | wc -l ;;
  list) echo "{\"size\": $(ls | wc -l), \"workers\": [$(ls | sed 's/.*/{"id": "&"}/' | paste -sd, -)]}" ;;
  set) while [ "$(ls | wc -l)" -lt "$2" ]; do mktemp wXXXXXX; done; ls | tail -n "+$(($2 + 1))" | xargs rm -f ;;
  release) rm "$2"; [ "$3" = shrink ] || mktemp wXXXXXX ;;
esac"#;

impl Files {
    fn start(victims: Victims) -> Result<Self> {
        let folder = Scratch::new()?;
        fs::create_dir(folder.path().join("jobs"))?;
        folder.write("fleet.sh", FLEET)?;
        Ok(Self { folder, victims })
    }

    fn settings(&self) -> String {
        let (folder, script) = (self.folder.path(), self.folder.path().join("fleet.sh"));
        let run = |verb| format!(r#"["/bin/sh", {script:?}, "{verb}"]"#);
        let release =
            if self.victims == Victims::Named { format!(", release = {}", run("release")) } else { String::new() };
        format!(
            r#"kind = "command", env = {{ FOLDER = {folder:?} }}, get = {}, set = {}{release}"#,
            run("list"),
            run("set")
        )
    }
}

#[async_trait(?Send)]
impl FleetDriver for Files {
    async fn connect(&self) -> Result<Arc<dyn Fleet>> {
        fleet(&self.settings())
    }

    async fn connect_with(&self, fault: Fault) -> Result<Option<Arc<dyn Fleet>>> {
        (fault == Fault::Unreachable)
            .then(|| fleet(&self.settings().replace("/bin/sh", "/no/such/program")))
            .transpose()
    }

    async fn running(&self) -> Result<BTreeSet<String>> {
        fs::read_dir(self.folder.path().join("jobs"))?.map(|file| Ok(file?.file_name().display().to_string())).collect()
    }

    fn victims(&self) -> Victims {
        self.victims
    }
}

#[tokio::test]
async fn the_fleet_keeps_the_contract_with_and_without_a_release_program() -> Result<()> {
    check_fleet(Files::start(Victims::Named)?).await?;
    check_fleet(Files::start(Victims::Any)?).await
}

#[tokio::test]
async fn a_bare_number_is_a_size_whose_victims_cannot_be_named() -> Result<()> {
    let files = Files::start(Victims::Named)?;
    let fleet = fleet(&files.settings().replace(r#""list""#, r#""size""#))?;
    fleet.resize(3).await?;
    let reading = observe(&fleet).await?;
    assert_eq!((reading.desired, reading.victims), (3, Victims::Any));
    Ok(())
}

#[tokio::test]
async fn a_worker_that_the_program_leaves_running_neither_delays_it_nor_is_ended() -> Result<()> {
    let folder = Scratch::new()?;
    let (go, done) = (folder.path().join("go"), folder.path().join("done"));
    let set = format!("(while [ -d {:?} -a ! -e {go:?} ]; do sleep 0.1; done; touch {done:?}) &", folder.path());
    fleet(&format!(r#"kind = "command", get = "true", set = ["sh", "-c", {set:?}]"#))?.resize(1).await?;
    fs::write(go, "")?;
    wait_until("the worker to finish", || done.exists())
}
