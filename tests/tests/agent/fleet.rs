//! Real agents on a moto group, steered by a real `headcount run`.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use headcount_protocol::{Drain, Phase, SETTLE_TIME, Swap};
use headcount_store::{AgentBook, Update};
use headcount_testbed::{Ministack, Moto, Process, SafeEnv, binary};
use headcount_tests::agents::{AgentFleet, instance_arn};
use headcount_tests::aws::{Call, Fault, Proxy};
use jiff::Timestamp;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::rig::{Rig, append, eventually};

const TERMINATE: &str = "TerminateInstanceInAutoScalingGroup";
const NAME: &str = "workers";

/// A body is a job's name and then the seconds that it takes, or `held` to wait for a file of that name.
const JOB: &str = r#"cd "$0"; read -r name time; echo "start $INSTANCE_ID $name" >> log
    case $time in 0) ;; held) until [ -e "$name" ]; do sleep 0.2; done ;; *) sleep "$time" ;; esac
    echo "end $INSTANCE_ID $name" >> log"#;

struct Pool {
    agents: AgentFleet,
    rig: Rig,
    /// The scaler's way to AWS.
    wire: Proxy,
    _front: Proxy,
    _moto: Moto,
}

impl Pool {
    /// With the queues on `sqs`, if that is given, and all else on a moto of its own.
    async fn new(
        sqs: Option<&Ministack>,
        queues: &[&str],
        workers: i32,
        options: &[&str],
        settings: &str,
    ) -> Result<(Self, Vec<String>)> {
        let moto = Moto::start()?;
        let front = Proxy::start(moto.url())?;
        if let Some(sqs) = sqs.map(|sqs| sqs.url().to_owned()) {
            front.intercept(move |call| (call.service == "sqs").then(|| Fault::Divert(sqs.clone())));
        }
        let (rig, wire) = (Rig::at(front.url())?, Proxy::start(front.url())?);
        let mut urls = Vec::new();
        for name in queues {
            urls.push(rig.account.create_queue(name, &[("VisibilityTimeout", "600")]).await?);
        }
        rig.account.create_table(NAME).await?;
        rig.account.create_group(NAME, workers, 10).await?;
        let state = format!("dynamodb://{NAME}");
        let pool = format!("[pools.{NAME}]\nfleet = {{ kind = 'asg', name = '{NAME}' }}\nworkers = 'agent'");
        let release = "release = 'when-idle'\nidle_time = '1s'";
        rig.home
            .write("headcount.toml", format!("interval = '1s'\nstate = '{state}'\n{pool}\n{release}\n{settings}"))?;

        let log = rig.path("log");
        wire.intercept(move |call| {
            if call.action == TERMINATE {
                append(&log, &format!("terminate {} -", call.params()["InstanceId"]));
            }
            None
        });
        let mut arguments = vec!["run", "--pool", NAME, "--state", &state];
        arguments.extend(urls.iter().flat_map(|url| ["--queue", url]).chain(options.iter().copied()));
        arguments.extend(["--", "sh", "-c", JOB, rig.home.path().to_str().unwrap()]);
        let agents = AgentFleet::start(rig.proxy.url(), NAME, &arguments)?;
        Ok((Self { agents, rig, wire, _front: front, _moto: moto }, urls))
    }

    fn scaler(&self) -> Result<Process> {
        let mut command = Command::new(binary("headcount")?);
        command.safe_env(self.wire.url()).args(["run", "--listen", "127.0.0.1:0", "--config"]);
        Process::spawn(command.arg(self.rig.path("headcount.toml")))
    }

    /// Each line of the log, as (event, instance, job).
    fn events(&self) -> Vec<[String; 3]> {
        let words = |line: &String| line.split(' ').map(str::to_owned).collect::<Vec<_>>().try_into().ok();
        self.rig.log().iter().filter_map(words).collect()
    }

    fn count(&self, event: &str, jobs: &str) -> usize {
        self.events().iter().filter(|[what, _, job]| what == event && job.starts_with(jobs)).count()
    }

    async fn until(&self, what: &str, condition: impl Fn() -> bool) -> Result<()> {
        eventually(what, async || Ok(condition())).await.with_context(|| {
            let output = self.agents.output();
            output.lines().filter(|line| !line.contains("job done")).collect::<Vec<_>>().join("\n")
        })
    }

    /// Checks that no instance had a job when its termination was asked for, and returns how many of those calls were
    /// made while another instance was busy.
    fn check_that_no_job_was_cut_off(&self) -> usize {
        let (mut busy, mut beside_busy) = (BTreeMap::<String, i32>::new(), 0);
        for [event, instance, _] in self.events() {
            let jobs = busy.entry(instance.clone()).or_default();
            match event.as_str() {
                "start" => *jobs += 1,
                "end" => *jobs -= 1,
                _ => {
                    assert_eq!(*jobs, 0, "{instance} was terminated while busy");
                    beside_busy += usize::from(busy.values().any(|&jobs| jobs > 0));
                }
            }
        }
        assert!(busy.values().all(|&jobs| jobs == 0), "jobs began and never ended: {busy:?}");
        beside_busy
    }

    /// Stands for the minutes in which a dead scaler's lease runs out and its last commit settles.
    async fn skip_the_wait(&self) -> Result<()> {
        let store = self.rig.account.aws.store(NAME);
        let no_lease = Update { set: vec![("lease".to_owned(), None)], ..Update::default() };
        store.update(&format!("pool#asg {NAME}"), &no_lease).await?;
        let book = AgentBook(store);
        let keys: Vec<String> = self.rig.account.instance_ids(NAME).await?.iter().map(|id| instance_arn(id)).collect();
        for (key, record) in keys.iter().zip(book.read(&keys).await?) {
            if let Some(drain @ Drain { phase: Phase::Committed, .. }) = record.drain {
                let to = Some(Drain::committed(Timestamp::now() - 2 * SETTLE_TIME));
                book.swap(key, Swap { from: Some(drain), to }).await?;
            }
        }
        Ok(())
    }

    /// Kills the scaler with SIGKILL again and again: after a random time, or in the middle of a call that matters.
    async fn keep_killing_the_scaler(&self, seed: u64, kills: &mut u32) -> Result<()> {
        let (mut rng, now) = (fastrand::Rng::with_seed(seed), Arc::new(Notify::new()));
        let (mut dice, trigger) = (rng.fork(), Arc::clone(&now));
        let matters = |call: &Call| {
            let commits = call.action == "UpdateItem" && call.json().to_string().contains(r#"{\"phase\":\"committed"#);
            commits || [TERMINATE, "SetDesiredCapacity"].contains(&call.action.as_str())
        };
        self.wire.intercept(move |call| {
            if matters(call) && dice.u8(..4) == 0 {
                trigger.notify_waiters();
            }
            None
        });
        loop {
            let mut scaler = self.scaler()?;
            let ticks = self.wire.count("DescribeAutoScalingGroups");
            let life = async {
                self.until("a tick", || self.wire.count("DescribeAutoScalingGroups") > ticks).await?;
                sleep(Duration::from_millis(rng.u64(..8000))).await;
                anyhow::Ok(())
            };
            // A call of the last scaler's that landed late may have left a lease, which the next round clears.
            tokio::select! {
                lived = timeout(Duration::from_secs(20), life) => lived.unwrap_or(Ok(()))?,
                () = now.notified() => {}
            }
            anyhow::ensure!(scaler.is_running(), "the scaler ended by itself:\n{}", scaler.output());
            scaler.child().kill()?;
            scaler.wait()?;
            *kills += 1;
            sleep(Duration::from_millis(300)).await;
            self.skip_the_wait().await?;
        }
    }
}

#[tokio::test]
async fn two_thousand_jobs_survive_scaling_out_and_in_under_a_scaler_that_keeps_being_killed() -> Result<()> {
    const WAVES: usize = 4;
    const JOBS: usize = 2000;
    let settings = "queues = [{ kind = 'sqs', url = 'jobs' }]
        rule = { kind = 'queue-size', items_per_instance = 10 }\nmin = 1\nmax = 3\nslots = 4";
    let (pool, queues) = Pool::new(None, &["jobs"], 1, &["--slots", "4"], settings).await?;
    let (account, queue, size) = (&pool.rig.account, &queues[0], || pool.agents.instances().len());
    let (seed, began, mut kills) = (fastrand::u64(..), Instant::now(), 0);
    println!("the scaler's deaths have the seed {seed}");

    let waves = async {
        for wave in 0..WAVES {
            // Jobs that fill two workers keep the backlog there until the fleet has grown.
            let mut names = (0..JOBS / WAVES).map(|job| format!("w{wave}-{job}"));
            let (plugs, straggler) = (names.by_ref().take(8).collect::<Vec<_>>(), names.next().unwrap());
            account.send(queue, plugs.iter().chain([&straggler]).map(|name| format!("{name} held"))).await?;
            account.send(queue, names.by_ref().take(70).map(|name| format!("{name} 0"))).await?;
            pool.until("the fleet to grow", || size() == 3).await?;
            plugs.iter().try_for_each(|name| pool.rig.release(name))?;
            // Sent as they are worked off, as moto is slow with a deep queue.
            for sent in (70..470).step_by(50) {
                pool.until("room in the queue", || pool.count("end", &format!("w{wave}-")) + 60 >= sent).await?;
                account.send(queue, names.by_ref().take(50).map(|name| format!("{name} 0"))).await?;
            }
            pool.until("the burst", || pool.count("end", &format!("w{wave}-")) >= 478).await?;
            // A trickle races with the drains, while the straggler keeps one worker busy.
            for name in names {
                account.send(queue, [format!("{name} 0.7")]).await?;
                sleep(Duration::from_millis(400)).await;
            }
            pool.until("the fleet to shrink", || size() < 3).await?;
            pool.rig.release(&straggler)?;
        }
        pool.until("the fleet to reach min", || size() == 1).await?;
        eventually("an empty queue", async || Ok(pool.rig.counts(queue).await? == (0, 0))).await
    };
    tokio::select! {
        done = waves => done?,
        failed = pool.keep_killing_the_scaler(seed, &mut kills) => failed?,
    }

    let beside_busy = pool.check_that_no_job_was_cut_off();
    let done: BTreeSet<String> =
        pool.events().into_iter().filter(|[what, ..]| what == "end").map(|[.., job]| job).collect();
    let (runs, ended) = (pool.count("start", ""), pool.count("terminate", ""));
    println!("{runs} runs, {ended} terminate calls, {kills} kills, in {:?}", began.elapsed());
    assert_eq!((done.len(), account.desired(NAME).await?), (JOBS, 1));
    assert!(beside_busy >= WAVES && kills >= 5, "{beside_busy} releases beside a busy worker, {kills} kills");
    Ok(())
}

#[tokio::test]
async fn of_two_busy_and_two_idle_workers_exactly_the_idle_go() -> Result<()> {
    let settings = "queues = [{ kind = 'sqs', url = 'jobs' }]\nmin = 0";
    let (pool, queues) = Pool::new(None, &["jobs"], 4, &[], settings).await?;
    for (sent, job) in ["one held", "two held"].iter().enumerate() {
        pool.rig.account.send(&queues[0], [job]).await?;
        pool.until("the job to start", || pool.count("start", "") > sent).await?;
    }
    let busy: BTreeSet<String> = pool.events().into_iter().map(|[_, instance, _]| instance).collect();
    let _scaler = pool.scaler()?;
    pool.until("two to go", || pool.count("terminate", "") == 2 && pool.agents.instances().len() == 2).await?;
    assert_eq!(BTreeSet::from_iter(pool.agents.instances()), busy);
    pool.rig.release("one")?;
    pool.rig.release("two")?;
    pool.until("the jobs to end", || pool.count("end", "") == 2).await?;
    assert_eq!((pool.check_that_no_job_was_cut_off(), pool.count("start", "")), (2, 2));
    Ok(())
}

#[tokio::test]
async fn a_flood_leaves_a_second_queue_its_share_and_a_cluster_cap_holds() -> Result<()> {
    let settings = "queues = [{ kind = 'sqs', url = 'flood' }, { kind = 'sqs', url = 'small', profile = 'capped' }]
        min = 2\nmax = 2\nslots = 4
        [profiles.capped]\ntime_zone = 'UTC'
        periods = [{ days = ['mon-sun'], start = '0:00', end = '24:00', max_cluster_threads = 3 }]";
    // moto takes quadratic time to fill a queue.
    let sqs = Ministack::start()?;
    let (pool, queues) = Pool::new(Some(&sqs), &["flood", "small"], 0, &["--slots", "4"], settings).await?;
    pool.rig.account.send(&queues[0], (0..10_000).map(|job| format!("flood{job} 2"))).await?;
    let _scaler = pool.scaler()?;
    let running = |jobs| {
        let change = |[what, ..]: &[String; 3]| if what == "start" { 1 } else { -1 };
        let events = pool.events().into_iter().filter(move |[.., job]| job.starts_with(jobs));
        events.scan(0, move |running, event| Some(*running + change(&event)).inspect(|now| *running = *now))
    };
    pool.until("the flood to borrow the other's slots", || running("flood").any(|jobs| jobs > 5)).await?;

    pool.rig.account.send(&queues[1], (0..30).map(|job| format!("small{job} held"))).await?;
    pool.until("the second queue's share", || running("small").last() == Some(3)).await?;
    (0..30).try_for_each(|job| pool.rig.release(&format!("small{job}")))?;
    pool.until("the second queue's jobs", || pool.count("end", "small") >= 30).await?;
    assert_eq!(running("small").max(), Some(3));
    assert!(pool.rig.counts(&queues[0]).await?.0 > 9000);
    Ok(())
}
