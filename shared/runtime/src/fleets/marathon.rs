//! A Marathon app. Each change is a deployment, and an app has one at a time.
//!
//! Only a deployment of our own is ever replaced, and only once it has outlasted the boot deadline.

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use headcount_config::{Endpoint, FleetSettings, NameChecks, Pem, Secret, StateLocation};
use headcount_core::spec::{Pool, Problems};
use headcount_core::time::since;
use headcount_core::{Failure, FleetReading, Timestamp, Victims, Worker, WorkerState};
use headcount_engine::{Advice, Fleet, FleetExtras};
use headcount_store::lock;
use http::{Method, StatusCode};
use schemars::JsonSchema;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{check_listed, worker};
use crate::failures::no_such_worker;
use crate::web::{Call, Reply, Route, Web, below};
use crate::{Context, FleetBackend};

/// How long a release waits for its own deployment, so that the next release need not wait for the next tick.
const DEPLOYMENT_WAIT: Duration = Duration::from_secs(3);
const DEFAULT_GRACE_SECONDS: u64 = 3;
const DEPLOYING: &str = "Marathon is deploying the app";
const STUCK: &str = "Marathon has not got all the tasks up within the boot deadline, as when it has no room";

/// A Marathon app.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MarathonFleet {
    /// Marathon's address, or a secret that holds it, with its user and password.
    pub url: Endpoint,
    /// The app's id, such as "/shop/worker".
    pub app: String,
    /// A user for basic authentication.
    pub username: Option<String>,
    /// That user's password.
    pub password: Option<Secret>,
    /// A DC/OS authentication token, in place of a user.
    pub token: Option<Secret>,
    /// A private CA or the server's own certificate, trusted in place of the system's CAs.
    pub ca_file: Option<Pem>,
}

impl FleetSettings for MarathonFleet {
    fn identity(&self) -> String {
        format!("/{} at {}", self.app.trim_matches('/'), self.url)
    }

    fn canonical(&self) -> String {
        format!("{} {}", self.app.trim_matches('/').to_lowercase(), self.url.canonical())
    }

    fn check(&self, problems: &mut Problems) {
        self.url.check_http("url", "HOST:8080", problems);
        let app = self.app.trim_matches('/');
        problems.check_plain_name("app", app, "-./");
        if app.contains('/')
            && let Some(part) = app.split('/').find(|part| matches!(*part, "" | "." | ".."))
        {
            problems.check_name("app", part);
        }
        if self.username.is_some() != self.password.is_some() {
            problems.add(
                &["username", "password"],
                "it has half a login",
                "give both username and password, or neither",
            );
        }
        if self.token.is_some() && self.password.is_some() {
            problems.add(&["token", "password"], "it has both a token and a password", "keep one");
        }
    }
}

#[async_trait]
impl FleetBackend for MarathonFleet {
    async fn connect(&self, pool: &Pool, context: &Context) -> Result<Arc<dyn Fleet>, Failure> {
        Ok(Arc::new(Marathon {
            settings: self.clone(),
            web: Web::new("Marathon", Route::trusting(&self.ca_file), context),
            ledger: Ledger::new(&context.state, &pool.name),
            boot_deadline: pool.boot_deadline,
        }))
    }
}

struct Marathon {
    settings: MarathonFleet,
    web: Web,
    ledger: Ledger,
    boot_deadline: Duration,
}

#[derive(Deserialize)]
struct Wrapped {
    app: App,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct App {
    instances: u32,
    #[serde(default)]
    tasks: Vec<Task>,
    #[serde(default)]
    deployments: Vec<Deployment>,
    last_task_failure: Option<TaskFailure>,
    task_kill_grace_period_seconds: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Task {
    id: String,
    state: String,
    staged_at: Option<Timestamp>,
    host: Option<String>,
}

#[derive(Deserialize)]
struct Deployment {
    id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Begun {
    deployment_id: String,
}

#[derive(Deserialize)]
struct TaskFailure {
    message: String,
}

impl Task {
    fn worker(&self) -> Worker {
        Worker { host_names: Vec::from_iter(self.host.clone()), ..worker(&self.id, self.state(), self.staged_at) }
    }

    fn state(&self) -> WorkerState {
        match self.state.as_str() {
            "TASK_RUNNING" => WorkerState::InService,
            "TASK_STAGING" | "TASK_STARTING" => WorkerState::Booting,
            _ => WorkerState::Out,
        }
    }
}

impl Marathon {
    async fn call(&self, method: Method, path: Vec<&str>) -> Result<Call<'_>, Failure> {
        let MarathonFleet { url, username, password, token, .. } = &self.settings;
        let password = self.web.context.reveal_any(password.as_ref()).await?;
        let server = self.web.locate(url).await?.or_login(username.as_deref(), password);
        let call = self.web.call(method, below(&server.url, ["v2"].into_iter().chain(path)));
        let call = call.header("accept", "application/json");
        Ok(match (self.web.context.reveal_any(token.as_ref()).await?, server.password) {
            (Some(token), _) => call.authorized("token=", token.expose_secret()),
            (None, Some(password)) => call.basic(&server.username.unwrap_or_default(), &password),
            (None, None) => call,
        })
    }

    fn app_path(&self) -> Vec<&str> {
        ["apps"].into_iter().chain(self.settings.app.trim_matches('/').split('/')).collect()
    }

    async fn send(&self, call: Call<'_>) -> Result<Reply, Failure> {
        match call.send().await? {
            reply if reply.status == StatusCode::CONFLICT => Err(Failure::not_yet(DEPLOYING)),
            reply => reply.found(|| format!("app {:?}; create it, or correct the id", self.settings.app)),
        }
    }

    async fn app(&self) -> Result<App, Failure> {
        let embedded = [("embed", "app.tasks"), ("embed", "app.deployments"), ("embed", "app.lastTaskFailure")];
        let call = self.call(Method::GET, self.app_path()).await?;
        let reply = self.send(call.queries(&embedded)).await?;
        let mut app = reply.json::<Wrapped>()?.app;
        app.last_task_failure.iter_mut().for_each(|failure| failure.message = reply.redactor.quote(&failure.message));
        check_listed("Marathon", app.tasks.len())?;
        Ok(app)
    }

    /// The deployment that a change would replace. Fails while there is one that must be waited for.
    fn replaceable(&self, app: &App) -> Result<Option<OwnDeployment>, Failure> {
        let is_overdue = |ours: &OwnDeployment| since(ours.since, Timestamp::now()) > self.boot_deadline;
        match &app.deployments[..] {
            [] => Ok(None),
            [only] => {
                self.ledger.find(&only.id).filter(is_overdue).map(Some).ok_or_else(|| Failure::not_yet(DEPLOYING))
            }
            _ => Err(Failure::not_yet(DEPLOYING)),
        }
    }

    /// Makes a call that may begin a deployment.
    async fn deploy(&self, call: Call<'_>, replaces: Option<OwnDeployment>) -> Result<(), Failure> {
        let call = if replaces.is_some() { call.query("force", "true") } else { call };
        if let Ok(Begun { deployment_id: id }) = self.send(call).await?.json() {
            // The new one may find no room either, and must not hold the pool for another deadline.
            let since = replaces.map_or_else(Timestamp::now, |stuck| stuck.since);
            self.ledger.record(OwnDeployment { id, since });
        }
        Ok(())
    }
}

#[async_trait]
impl Fleet for Marathon {
    async fn observe(&self, _: FleetExtras) -> Result<FleetReading, Failure> {
        let app = self.app().await?;
        let replaceable = self.replaceable(&app);
        let stuck = matches!(replaceable, Ok(Some(_))).then(|| STUCK.to_owned());
        let grace_seconds = app.task_kill_grace_period_seconds.unwrap_or(DEFAULT_GRACE_SECONDS);
        let App { instances, tasks, last_task_failure, .. } = app;
        Ok(FleetReading {
            desired: instances,
            workers: tasks.iter().map(Task::worker).collect(),
            victims: Victims::Named,
            grace_period: Some(Duration::from_secs(grace_seconds)),
            settling: replaceable.err().map(|failure| failure.message),
            launch_failure: match (stuck, last_task_failure) {
                (Some(stuck), Some(failure)) => {
                    Some(format!("{stuck}; the last task to fail said: {}", failure.message))
                }
                (stuck, failure) => stuck.or(failure.map(|failure| failure.message)),
            },
            ..FleetReading::default()
        })
    }

    /// PUT would create an app that is missing.
    async fn resize(&self, to: u32) -> Result<(), Failure> {
        let replaces = self.replaceable(&self.app().await.map_err(Failure::unsent)?)?;
        let call = self.call(Method::PATCH, self.app_path()).await?;
        self.deploy(call.json(&json!({ "instances": to })), replaces).await
    }

    async fn release(&self, worker: &str, shrink: bool) -> Result<(), Failure> {
        // The call below would as readily kill a task of another app, or lower the count for one that is ending.
        let app = self.app().await.map_err(Failure::unsent)?;
        if !app.tasks.iter().any(|task| task.id == worker && task.state() != WorkerState::Out) {
            return Err(no_such_worker(worker));
        }
        let replaces = self.replaceable(&app)?;
        let kill = self.call(Method::POST, vec!["tasks", "delete"]).await?;
        self.deploy(kill.query("scale", &shrink.to_string()).json(&json!({ "ids": [worker] })), replaces).await?;
        let deployed = async {
            while self.app().await.is_ok_and(|app| self.replaceable(&app).is_err()) {
                tokio::time::sleep(DEPLOYMENT_WAIT / 10).await;
            }
        };
        let _ = tokio::time::timeout(DEPLOYMENT_WAIT, deployed).await;
        Ok(())
    }

    async fn inspect(&self, _: &Pool) -> Vec<Advice> {
        let deploying = self.app().await.is_ok_and(|app| self.replaceable(&app).is_err());
        Vec::from_iter(deploying.then(|| {
            Advice::warning(
                format!("{DEPLOYING}, and its size cannot be changed until that ends"),
                "if it is stuck and Headcount did not begin it, cancel it in Marathon",
            )
        }))
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct OwnDeployment {
    id: String,
    /// When we began it, or the first of those that it has replaced.
    since: Timestamp,
}

/// Remembers which deployment is ours. Marathon does not record who began one.
struct Ledger {
    latest: Mutex<Option<OwnDeployment>>,
    /// Beside a state file, for the next run.
    file: Option<PathBuf>,
}

impl Ledger {
    fn new(state: &StateLocation, pool: &str) -> Self {
        let file = match state {
            StateLocation::File(path) => Some(path.with_added_extension("marathon").join(format!("{pool}.json"))),
            StateLocation::DynamoDb { .. } | StateLocation::Database(_) => None,
        };
        Self { latest: Mutex::default(), file }
    }

    /// The deployment of this id, if we began it.
    fn find(&self, id: &str) -> Option<OwnDeployment> {
        let stored = || serde_json::from_slice::<OwnDeployment>(&fs::read(self.file.as_ref()?).ok()?).ok();
        let is_it = |deployment: &OwnDeployment| deployment.id == id;
        lock(&self.latest).clone().filter(is_it).or_else(|| stored().filter(is_it))
    }

    /// If the file cannot be written, a later run takes the deployment for another's, which is safe.
    fn record(&self, deployment: OwnDeployment) {
        if let (Some(file), Ok(json)) = (&self.file, serde_json::to_vec(&deployment)) {
            let _ = file.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(file, json));
        }
        *lock(&self.latest) = Some(deployment);
    }
}
