//! `guard --sqs-proxy` around unmodified boto3, JavaScript SDK and Celery workers.

use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use headcount_aws::sqs::sqs_queue_name;
use headcount_protocol::{Phase, Report};
use headcount_testbed::{Moto, Process, Run, SafeEnv, Signal, Tool, binary, free_port};
use headcount_tests::aws::{Account, Fault, unique};
use serde_json::json;

use crate::rig::{Rig, eventually};

const POLLS: &str = "the worker polls through the proxy";
const SIGNATURE: &str = "AWS4-HMAC-SHA256 Credential=other/20270104/us-east-1/sqs/aws4_request, Signature=0";

fn guard(rig: &Rig, queue: &str) -> Result<Command> {
    let mut command = rig.member()?;
    command.args(["guard", "--queue", queue]).env("QUEUE_URL", queue).env("HEADCOUNT_LOG", "trace");
    Ok(command)
}

async fn until_report(rig: &Rig, what: &str, condition: impl Fn(&Report) -> bool) -> Result<()> {
    eventually(what, async || Ok(rig.record().read().await?.report.as_ref().is_some_and(&condition))).await
}

async fn send_in_order(account: &Account, queue: &str, bodies: &[&str]) -> Result<()> {
    for &body in bodies {
        let request = account.aws.sqs_client().send_message().queue_url(queue).message_body(body);
        request.set_message_group_id(queue.ends_with(".fifo").then(|| "group".to_owned())).send().await?;
    }
    Ok(())
}

/// The worker has `jobs`, and has begun the first. A drain waits for them all, and a recall needs no restart.
async fn drain_and_recall(rig: &Rig, guard: &mut Process, queue: &str, jobs: &[&str]) -> Result<()> {
    let record = rig.record();
    record.ask().await?;
    guard.wait_for_output("draining")?;
    record.until_next_report().await?;
    assert_eq!((record.phase().await?, record.read().await?.report.unwrap().busy), (Some(Phase::Asked), Some(1)));
    send_in_order(&rig.account, queue, &["later"]).await?;
    jobs.iter().try_for_each(|job| rig.release(job))?;
    record.until_confirmed().await?;
    record.until_next_report().await?;
    let Report { busy, tally, .. } = record.read().await?.report.unwrap();
    let count = jobs.len() as u64;
    assert_eq!((busy, tally.completed, tally.waits.0.iter().sum::<u64>()), (Some(0), count, count));
    assert_eq!(rig.counts(queue).await?, (1, 0));

    record.set_drain(None).await?;
    rig.until_logged(guard, "start later")?;
    assert_eq!(guard.output().matches("started the worker").count(), 1, "{}", guard.output());
    rig.release("later")
}

async fn boto_worker_is_seen(tool: Tool, protocol: &str, is_fifo: bool) -> Result<()> {
    let rig = Rig::new()?;
    let fifo = [("FifoQueue", "true"), ("ContentBasedDeduplication", "true")];
    let queue = match is_fifo {
        true => rig.account.create_queue(&format!("{}.fifo", unique("jobs")), &fifo).await?,
        false => rig.queue(&[]).await?,
    };
    let results = rig.queue(&[]).await?;
    let jobs = ["secret-1", "secret-2", "secret-3"];
    send_in_order(&rig.account, &queue, &jobs).await?;
    let script = rig.home.write("worker.py", include_str!("boto_worker.py"))?;
    let mut command = guard(&rig, &queue)?;
    command.env("RESULTS_URL", &results).args(["--sqs-proxy", "--"]).arg(tool.install()?.program("python")).arg(script);
    let mut guard = Process::spawn(&mut command)?;
    rig.until_logged(&mut guard, "start secret-1")?;
    drain_and_recall(&rig, &mut guard, &queue, &jobs).await?;
    assert!(guard.terminate()?.success(), "{}", guard.output());

    assert_eq!(rig.log()[..4], [&format!("speaks {protocol}"), "start secret-1", "end secret-1", "start secret-2"]);
    assert_eq!(rig.counts(&queue).await?, (0, 0));
    assert_eq!(rig.account.receive(&results, 1).await?[0].body(), Some("<secret-1> & é+"));
    assert!(!guard.output().contains("secret-"), "{}", guard.output());
    Ok(())
}

#[tokio::test]
async fn boto3_with_a_fifo_batch_is_drained_and_recalled_with_no_signal() -> Result<()> {
    boto_worker_is_seen(Tool::PythonWorkers, "json", true).await
}

#[tokio::test]
async fn an_old_boto3_is_served_in_the_query_protocol() -> Result<()> {
    boto_worker_is_seen(Tool::OldBoto, "query", false).await
}

/// With the script's argument, if any, made from the queue's URL.
async fn javascript(argument: fn(&str) -> Option<&str>) -> Result<(Rig, String, Process)> {
    let rig = Rig::new()?;
    let queue = rig.queue(&[("VisibilityTimeout", "600")]).await?;
    rig.home.write("worker.js", include_str!("js_worker.js"))?;
    rig.account.send(&queue, ["first"]).await?;
    let mut command = guard(&rig, &queue)?;
    command.env("NODE_PATH", Tool::JavaScriptSqs.install()?.node_path());
    let mut guard = Process::spawn(command.args(["--sqs-proxy", "--", "node", "worker.js"]).args(argument(&queue)))?;
    rig.until_logged(&mut guard, "start first")?;
    Ok((rig, queue, guard))
}

#[tokio::test]
async fn javascript_with_its_queue_in_a_variable_is_drained_and_recalled_with_no_signal() -> Result<()> {
    let (rig, queue, mut guard) = javascript(|_| None).await?;
    drain_and_recall(&rig, &mut guard, &queue, &["first"]).await
}

#[tokio::test]
async fn javascript_that_looks_its_queue_up_is_led_to_the_proxy() -> Result<()> {
    let (rig, queue, mut guard) = javascript(|url| Some(sqs_queue_name(url))).await?;
    assert!(guard.output().contains(POLLS), "{}", guard.output());
    rig.release("first")?;
    assert!(guard.terminate()?.success());
    assert_eq!(rig.counts(&queue).await?, (0, 0));
    Ok(())
}

#[tokio::test]
async fn javascript_that_passes_the_proxy_by_is_released_only_after_a_graceful_stop() -> Result<()> {
    let (rig, _, mut guard) = javascript(|url| Some(url)).await?;
    let record = rig.record();
    record.ask().await?;
    rig.until_logged(&mut guard, "signalled")?;
    record.until_next_report().await?;
    assert_eq!(record.phase().await?, Some(Phase::Asked));
    rig.release("first")?;
    record.until_confirmed().await?;
    assert_eq!(rig.log(), ["start first", "signalled", "end first"]);
    assert!(!guard.output().contains(POLLS));
    Ok(())
}

#[tokio::test]
async fn stock_celery_is_never_taken_for_idle_and_finishes_what_it_has_prefetched() -> Result<()> {
    let moto = Moto::start()?;
    let rig = Rig::at(moto.url())?;
    let queue = rig.account.create_queue("celery", &[("VisibilityTimeout", "1800")]).await?;
    let tool = Tool::PythonWorkers.install()?;
    rig.home.write("tasks.py", include_str!("celery_defaults.py"))?;
    let send = "from tasks import held; held.delay('warm-up'); held.delay('first'); held.delay('second')";
    tool.command("python").safe_env(moto.url()).current_dir(rig.home.path()).args(["-c", send]).read()?;
    rig.release("warm-up")?;
    let mut command = guard(&rig, &queue)?;
    command.args(["--sqs-proxy", "--"]).arg(tool.program("celery")).args(["-A", "tasks", "worker", "-c", "1"]);
    let mut guard = Process::spawn(&mut command)?;
    rig.until_logged(&mut guard, "start first")?;
    eventually("the prefetch", async || Ok(rig.counts(&queue).await? == (0, 1))).await?;

    let record = rig.record();
    record.ask().await?;
    guard.wait_for_output("draining")?;
    until_report(&rig, "a report that claims no count", |report| report.busy.is_none()).await?;
    assert!(!guard.output().contains("Warm shutdown"));
    rig.release("first")?;
    guard.wait_for_output("Warm shutdown")?;
    record.until_next_report().await?;
    assert_eq!((record.phase().await?, rig.counts(&queue).await?), (Some(Phase::Asked), (0, 0)));
    rig.release("second")?;
    record.until_confirmed().await?;
    assert_eq!(rig.log()[2..], ["start first", "end first", "start second", "end second"]);
    Ok(())
}

/// A JSON call by hand. Returns the status.
async fn post(url: &str, action: &str, body: String, is_signed: bool, limit: Duration) -> Result<u16> {
    let mut request = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?.post(url).timeout(limit);
    if is_signed {
        request = request.header("authorization", SIGNATURE);
    }
    Ok(request.header("x-amz-target", format!("AmazonSQS.{action}")).body(body).send().await?.status().as_u16())
}

async fn send_through(url: &str, queue: &str, is_signed: bool) -> Result<u16> {
    let body = json!({ "QueueUrl": queue, "MessageBody": "job" }).to_string();
    post(url, "SendMessage", body, is_signed, Duration::from_secs(60)).await
}

/// Returns the guard of a worker that does nothing, and the endpoint that it was given.
fn with_idle_worker(rig: &Rig, queue: &str) -> Result<(Process, String)> {
    let worker = "echo $AWS_ENDPOINT_URL_SQS > endpoint; exec sleep 600";
    let mut guard = Process::spawn(guard(rig, queue)?.args(["--sqs-proxy", "--", "sh", "-c", worker]))?;
    guard.wait_until("the endpoint", |_| rig.read("endpoint").ends_with('\n'))?;
    Ok((guard, rig.read("endpoint").trim().to_owned()))
}

#[tokio::test]
async fn a_free_port_serves_only_whoever_has_the_whole_endpoint() -> Result<()> {
    let rig = Rig::new()?;
    let queue = rig.queue(&[]).await?;
    let (guard, endpoint) = with_idle_worker(&rig, &queue)?;
    let (origin, secret) = endpoint.rsplit_once('/').unwrap();
    assert_eq!(send_through(origin, &queue, true).await?, 403);
    assert_eq!(send_through(&format!("{origin}/{}", "0".repeat(32)), &queue, true).await?, 403);
    assert_eq!(rig.proxy.count("SendMessage"), 0);
    assert_eq!(send_through(&endpoint, &queue, false).await?, 200);
    assert_eq!(rig.proxy.calls_of("SendMessage")[0].service, "sqs");

    let minute = Duration::from_secs(60);
    assert_eq!(post(&endpoint, "SendMessage", "not JSON".to_owned(), true, minute).await?, 400);
    let too_many = json!({ "QueueUrl": queue, "MaxNumberOfMessages": 11 }).to_string();
    assert_eq!(post(&endpoint, "ReceiveMessage", too_many, true, minute).await?, 400);
    assert!(!guard.output().contains(secret));
    Ok(())
}

#[tokio::test]
async fn a_message_for_a_worker_that_has_hung_up_is_handed_back() -> Result<()> {
    let rig = Rig::new()?;
    let queue = rig.queue(&[("VisibilityTimeout", "600")]).await?;
    let (guard, endpoint) = with_idle_worker(&rig, &queue)?;
    rig.account.send(&queue, ["job"]).await?;
    rig.proxy.inject("ReceiveMessage", Fault::Delay(Duration::from_secs(5)));
    let poll = json!({ "QueueUrl": queue }).to_string();
    assert!(post(&endpoint, "ReceiveMessage", poll, true, Duration::from_secs(2)).await.is_err());
    // The client closes its connection only while this runtime runs.
    eventually("the hand-back", async || Ok(guard.output().contains("handing a message back"))).await?;
    eventually("the message", async || Ok(rig.counts(&queue).await? == (1, 0))).await
}

#[tokio::test]
async fn a_fixed_address_serves_only_the_signed_calls_of_the_workers_user() -> Result<()> {
    let rig = Rig::new()?;
    let queue = rig.queue(&[]).await?;
    for (options, status) in [(&[][..], 200), (&["--worker-user", "54321"], 403)] {
        let address = format!("127.0.0.1:{}", free_port()?);
        let mut guard = Process::spawn(guard(&rig, &queue)?.arg(format!("--sqs-proxy={address}")).args(options))?;
        guard.wait_for_output("serving SQS")?;
        let url = format!("http://{address}");
        assert_eq!((send_through(&url, &queue, true).await?, send_through(&url, &queue, false).await?), (status, 403));
        assert!(guard.terminate()?.success());
    }
    Ok(())
}

#[test]
fn mistakes_in_the_arguments_name_their_fix() -> Result<()> {
    let rig = Rig::new()?;
    for (arguments, fix) in [
        ("--queue jobs --sqs-proxy=0.0.0.0:9324", "loopback only"),
        ("--queue jobs --sqs-proxy=9324", "such as 127.0.0.1:9324"),
        ("--queue jobs --sqs-proxy", "needs an address"),
        ("--queue a:b --sqs-proxy -- true", "is no SQS queue"),
        ("--sqs-proxy -- true", "--queue"),
        ("--retire-after 1m -- true", "--sqs-proxy"),
    ] {
        let mut guard = Process::spawn(rig.member()?.arg("guard").args(arguments.split(' ')))?;
        assert_eq!(guard.wait()?.code(), Some(2), "{arguments}");
        assert!(guard.output().contains(fix), "{arguments}: {}", guard.output());
    }
    Ok(())
}

/// A `processes` fleet outlives its daemon.
struct Fleet<'a>(&'a Rig);

impl Fleet<'_> {
    fn workers(&self) -> Vec<String> {
        self.0.read("pids").lines().filter(|pid| crate::rig::is_running(pid)).map(str::to_owned).collect()
    }
}

impl Drop for Fleet<'_> {
    fn drop(&mut self) {
        for pid in self.workers().iter().filter_map(|pid| pid.parse().ok()) {
            let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), Signal::SIGKILL);
        }
    }
}

#[tokio::test]
async fn under_a_real_scaler_the_idle_worker_goes_and_the_busy_one_keeps_its_job() -> Result<()> {
    let rig = Rig::new()?;
    let fleet = Fleet(&rig);
    let (queue, results) = (rig.queue(&[]).await?, rig.queue(&[]).await?);
    rig.home.write("worker.py", include_str!("boto_worker.py"))?;
    let (agent, python) = (binary("headcount-agent")?, Tool::PythonWorkers.install()?.program("python"));
    let worker = format!("echo $$ >> pids; exec {agent:?} guard --queue {queue} --sqs-proxy -- {python:?} worker.py");
    let config = format!(
        "interval = '1s'\nstate = 'state'\n[pools.pool]\nqueues = [{{ kind = 'sqs', url = '{queue}' }}]
        fleet = {{ kind = 'processes', command = ['sh', '-c', '{worker}'] }}
        rule = {{ kind = 'queue-size', items_per_instance = 1, count_running = true }}
        workers = 'agent'\nmin = 0\nmax = 2\nrelease = 'when-idle'\nidle_time = '1s'"
    );
    rig.home.write("headcount.toml", config)?;
    let mut scaler = Command::new(binary("headcount")?);
    scaler.safe_env(rig.proxy.url()).current_dir(rig.home.path()).args(["run", "--listen", "127.0.0.1:0"]);
    scaler.env("RUNTIME_DIRECTORY", rig.home.path()).env("QUEUE_URL", &queue).env("RESULTS_URL", &results);
    let mut scaler = Process::spawn(&mut scaler)?;
    for job in ["long", "short"] {
        rig.account.send(&queue, [job]).await?;
        rig.until_logged(&mut scaler, &format!("start {job}"))?;
    }
    let both = fleet.workers();
    rig.release("short")?;
    scaler.wait_until("the idle worker to go", |_| fleet.workers() == both[..1])?;
    rig.release("long")?;
    eventually("an empty queue", async || Ok(rig.counts(&queue).await? == (0, 0))).await?;
    let jobs: Vec<String> = rig.log().into_iter().filter(|line| !line.starts_with("speaks")).collect();
    assert_eq!(jobs, ["start long", "start short", "end short", "end long"]);
    Ok(())
}
