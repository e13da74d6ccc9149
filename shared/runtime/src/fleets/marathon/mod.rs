//! A Marathon app. Each change is a deployment, and an app has one at a time.
//!
//! Only a deployment of our own is ever replaced, and only once it has outlasted the boot deadline.

mod ledger;
mod settings;

use std::time::Duration;

use async_trait::async_trait;
use headcount_core::spec::Pool;
use headcount_core::time::since;
use headcount_core::{Failure, FleetReading, Timestamp, Victims, WorkerState};
use headcount_engine::{Advice, Fleet, FleetExtras};
use http::{Method, StatusCode};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::json;

use super::{check_listed, worker};
use crate::Context;
use crate::failures::no_such_worker;
use crate::reply::{Reply, below};
use crate::web::{Call, Route, Web};
use ledger::{Ledger, OwnDeployment};
pub use settings::MarathonFleet;

/// How long a release waits for its own deployment, so that the next release need not wait for the next tick.
const DEPLOYMENT_WAIT: Duration = Duration::from_secs(3);
const DEPLOYING: &str = "Marathon is deploying the app";
const STUCK: &str = "Marathon has not got all the tasks up within the boot deadline, as when it has no room";

pub struct Marathon {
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
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Task {
    id: String,
    state: String,
    staged_at: Option<Timestamp>,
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
    fn state(&self) -> WorkerState {
        match self.state.as_str() {
            "TASK_RUNNING" => WorkerState::InService,
            "TASK_STAGING" | "TASK_STARTING" => WorkerState::Booting,
            _ => WorkerState::Out,
        }
    }
}

impl Marathon {
    pub fn new(settings: &MarathonFleet, pool: &Pool, context: &Context) -> Self {
        Self {
            settings: settings.clone(),
            web: Web::new("Marathon", Route::trusting(&settings.ca_file), context),
            ledger: Ledger::new(&context.state, &pool.name),
            boot_deadline: pool.boot_deadline,
        }
    }

    async fn call(&self, method: Method, path: Vec<&str>) -> Result<Call<'_>, Failure> {
        let MarathonFleet { url, username, password, token, .. } = &self.settings;
        let call = self.web.call(method, below(url.url(), ["v2"].into_iter().chain(path)));
        let call = call.header("accept", "application/json");
        Ok(match (username, self.web.context.reveal_any(password.as_ref().or(token.as_ref())).await?) {
            (Some(user), Some(password)) => call.basic(user, &password),
            (None, Some(token)) => call.authorized("token=", token.expose_secret()),
            (_, None) => call,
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
        let embedded = ["app.tasks", "app.deployments", "app.lastTaskFailure"];
        let call = self.call(Method::GET, self.app_path()).await?;
        let reply = self.send(embedded.iter().fold(call, |call, part| call.query("embed", part))).await?;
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
        let App { instances, tasks, last_task_failure, .. } = app;
        Ok(FleetReading {
            desired: instances,
            workers: tasks.iter().map(|task| worker(&task.id, task.state(), task.staged_at)).collect(),
            victims: Victims::Named,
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
