//! One pool on moto: a queue, a group and a table, with a proxy before them and a clock that the test moves.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_sdk_cloudwatch::types::{Dimension, MetricDatum};
use headcount_aws::{Aws, SdkConfig};
use headcount_core::{FleetReading, Reason};
use headcount_ec2::Ec2;
use headcount_ec2::asg::AsgFleet;
use headcount_engine::{CALL_TIMEOUT, Connected, Decision, Engine, Fleet, FleetExtras};
use headcount_runtime::Config;
use headcount_tests::aws::{Account, Call, Fault, Proxy, query_result, sdk_config, shared_moto, unique};
use jiff::Timestamp;
use serde_json::json;

/// Settings under which a surplus goes at the first tick.
pub const EAGER: &str = "min = 0\nworkers = 'interruptible'\nrelease = 'when-idle'\nidle_time = '0s'\n";

pub struct Rig {
    pub account: Account,
    pub proxy: Proxy,
    /// Through the proxy, on the rig's clock.
    pub aws: Aws,
    pub ec2: Ec2,
    /// Of the queue, the group and the table.
    pub name: String,
    pub url: String,
    /// The pool's `fleet` setting.
    pub fleet: String,
    now: Arc<Mutex<Timestamp>>,
}

/// Retries without pauses, and gives a slow emulator all the time that the engine allows.
pub fn quick_config(endpoint: &str) -> SdkConfig {
    (sdk_config(endpoint).into_builder())
        .retry_config(RetryConfig::standard().with_max_backoff(Duration::from_millis(1)))
        .timeout_config(TimeoutConfig::builder().operation_attempt_timeout(CALL_TIMEOUT).build())
        .build()
}

impl Rig {
    /// With a queue and a table, and no fleet.
    pub async fn bare() -> Self {
        let (account, proxy) = (Account::at(shared_moto()).unwrap(), Proxy::start(shared_moto()).unwrap());
        // moto loads each service at its first call, which holds up all others.
        static LOADED: tokio::sync::OnceCell<()> = tokio::sync::OnceCell::const_new();
        LOADED.get_or_init(|| load_services(&account)).await;
        let name = unique("pool");
        let url = account.create_queue(&name, &[]).await.unwrap();
        account.create_table(&name).await.unwrap();
        let now = Arc::new(Mutex::new(Timestamp::now()));
        let fleet = format!("{{ kind = 'asg', name = '{name}' }}");
        let aws = Self::connect(&proxy, &now);
        Self { ec2: Ec2::new(&aws), aws, account, proxy, name, url, fleet, now }
    }

    pub async fn with_group(size: i32) -> Self {
        let rig = Self::bare().await;
        rig.account.create_group(&rig.name, size, 1000).await.unwrap();
        rig.set_time(Timestamp::now());
        rig
    }

    fn connect(proxy: &Proxy, now: &Arc<Mutex<Timestamp>>) -> Aws {
        let now = Arc::clone(now);
        Aws::new(quick_config(proxy.url())).with_clock(Arc::new(move || *now.lock().unwrap()))
    }

    /// Forgets all that a process remembers.
    pub fn restart(&mut self) {
        self.aws = Self::connect(&self.proxy, &self.now);
        self.ec2 = Ec2::new(&self.aws);
    }

    /// Its `workers` is "unknown", unless `settings` say otherwise.
    pub fn toml(&self, settings: &str) -> String {
        let Self { fleet, url, .. } = self;
        let workers = if settings.contains("workers =") { "" } else { "workers = 'unknown'" };
        format!("[pools.jobs]\nfleet = {fleet}\nqueues = [{{ kind = 'sqs', url = '{url}' }}]\n{workers}\n{settings}")
    }

    pub fn config(&self, settings: &str) -> Config {
        Config::parse(&self.toml(settings)).unwrap()
    }

    pub fn engine(&self, settings: &str) -> Engine {
        let config = &self.config(settings);
        let pools = config.pools.values().map(|pool| {
            let backends = &config.backends[&pool.name];
            let queues = backends.queues.iter().map(|queue| self.aws.sqs_queue(queue.as_sqs().unwrap()));
            let audit = backends.audit_queue.as_ref().map(|address| self.aws.audit(address));
            Connected {
                pool: pool.clone(),
                queues: queues.collect(),
                fleet: fleet(&self.aws, &self.ec2, backends.fleet.as_any()),
                audit,
            }
        });
        let now = Arc::clone(&self.now);
        Engine::new(pools.collect(), &config.budgets, self.aws.store(&self.name), &config.state.identity())
            .with_clock(Arc::new(move || *now.lock().unwrap()))
    }

    pub fn asg(&self) -> Arc<dyn Fleet> {
        self.ec2.asg(&AsgFleet { name: self.name.clone() })
    }

    pub fn now(&self) -> Timestamp {
        *self.now.lock().unwrap()
    }

    pub fn set_time(&self, time: Timestamp) {
        *self.now.lock().unwrap() = time;
    }

    pub fn advance(&self, seconds: u64) {
        self.set_time(self.now() + Duration::from_secs(seconds));
    }

    /// Moves the clock to this many minutes after the fleet's latest launch.
    pub async fn go_to_minute(&self, engine: &Engine, minute: u64) {
        let fleet = observe(&*engine.pools().next().unwrap().fleet).await;
        let launched = fleet.workers.iter().map(|worker| worker.launched.unwrap()).max().unwrap();
        self.set_time(launched + Duration::from_secs(minute * 60));
    }

    /// A tick, and then a minute.
    pub async fn tick(&self, engine: &Engine) -> Decision {
        let report = engine.tick().await.remove(0);
        assert_eq!(report.errors, []);
        self.advance(60);
        report.decision.unwrap()
    }

    /// Returns the last.
    pub async fn ticks(&self, engine: &Engine, count: usize) -> Decision {
        for _ in 1..count {
            self.tick(engine).await;
        }
        self.tick(engine).await
    }

    /// The group's desired capacity after each of so many ticks.
    pub async fn sizes(&self, engine: &Engine, ticks: usize) -> Vec<i32> {
        let mut sizes = Vec::new();
        for _ in 0..ticks {
            self.tick(engine).await;
            sizes.push(self.desired().await);
        }
        sizes
    }

    pub async fn send(&self, jobs: usize) {
        self.account.send(&self.url, 0..jobs).await.unwrap();
    }

    /// Workers finish every waiting job.
    pub async fn work_off(&self) {
        self.account.delete(&self.url, &self.account.receive(&self.url, usize::MAX).await.unwrap()).await.unwrap();
    }

    /// For counts that would take long to send.
    pub fn pretend_counts(&self, waiting: u64, running: u64, delayed: u64) {
        let attributes = json!({ "Attributes": {
            "ApproximateNumberOfMessages": waiting.to_string(),
            "ApproximateNumberOfMessagesNotVisible": running.to_string(),
            "ApproximateNumberOfMessagesDelayed": delayed.to_string(),
        }});
        self.proxy.inject("GetQueueAttributes", Fault::Reply(attributes.to_string()));
    }

    /// Shows the group's first instances in these lifecycle states.
    pub fn pretend_states(&self, states: &[&'static str]) {
        let states = states.to_vec();
        let edit = move |xml: String| {
            let restate = |xml: String, state| xml.replacen(">InService<", &format!(">{state}<"), 1);
            states.iter().fold(xml, restate)
        };
        self.proxy.inject("DescribeAutoScalingGroups", Fault::edit(edit));
    }

    /// Adds elements to the group's description.
    pub fn pretend_group_has(&self, elements: &'static str) {
        let edit = move |xml: String| xml.replacen("<MinSize>", &format!("{elements}<MinSize>"), 1);
        self.proxy.inject("DescribeAutoScalingGroups", Fault::edit(edit));
    }

    pub async fn put_metric(
        &self,
        namespace: &str,
        name: &str,
        (dimension, of): (&str, &str),
        seconds_ago: i64,
        value: f64,
    ) {
        let datum = (MetricDatum::builder().metric_name(name).value(value))
            .dimensions(Dimension::builder().name(dimension).value(of).build())
            .timestamp(aws_sdk_cloudwatch::primitives::DateTime::from_secs(self.now().as_second() - seconds_ago));
        self.account
            .aws
            .cloudwatch_client()
            .put_metric_data()
            .namespace(namespace)
            .metric_data(datum.build())
            .send()
            .await
            .unwrap();
    }

    pub async fn desired(&self) -> i32 {
        self.account.desired(&self.name).await.unwrap()
    }

    pub async fn instances(&self) -> Vec<String> {
        self.account.instance_ids(&self.name).await.unwrap()
    }

    pub fn autoscaling(&self) -> &aws_sdk_autoscaling::Client {
        self.account.aws.autoscaling_client()
    }

    /// The calls that changed, or tried to change, anything but the state.
    pub fn writes(&self) -> Vec<String> {
        let writes = |call: &Call| !call.is_read() && call.service != "dynamodb";
        self.proxy.calls().into_iter().filter(writes).map(|call| call.action).collect()
    }
}

async fn load_services(account: &Account) {
    let (aws, name) = (&account.aws, unique("first"));
    account.create_group(&name, 1, 1).await.unwrap();
    account.create_queue(&name, &[]).await.unwrap();
    account.create_table(&name).await.unwrap();
    account.ec2.client().describe_instances().send().await.unwrap();
    aws.cloudwatch_client().list_metrics().send().await.unwrap();
    aws.ecs_client().list_clusters().send().await.unwrap();
    aws.ssm_client().describe_parameters().send().await.unwrap();
    aws.secrets_manager_client().list_secrets().send().await.unwrap();
}

pub fn fleet(aws: &Aws, ec2: &Ec2, settings: &dyn std::any::Any) -> Arc<dyn Fleet> {
    if let Some(group) = settings.downcast_ref() {
        ec2.asg(group)
    } else if let Some(request) = settings.downcast_ref() {
        ec2.spot_fleet(request)
    } else {
        aws.ecs(settings.downcast_ref().expect("the fleet is on AWS"))
    }
}

pub async fn observe(fleet: &dyn Fleet) -> FleetReading {
    fleet.observe(FleetExtras::default()).await.unwrap()
}

pub fn result(action: &str, elements: &str) -> Fault {
    Fault::Reply(query_result(action, elements))
}

pub fn invalid(message: &str) -> Fault {
    Fault::Refuse("ValidationError", message.to_owned())
}

#[track_caller]
pub fn assert_reason(decision: &Decision, is: impl Fn(&Reason) -> bool) {
    assert!(decision.reasons.iter().any(is), "no such reason in {:#?}", decision.reasons);
}

#[track_caller]
pub fn assert_says(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    assert!(parts.iter().all(|part| text.contains(part)), "{text:?} lacks one of {parts:?}");
}
