//! A Marathon app. Each change is a deployment, and an app has one at a time; none is ever forced.

use std::time::Duration;

use async_trait::async_trait;
use headcount_core::config::{MarathonFleet, Pool};
use headcount_core::{Failure, FleetReading, Timestamp, Victims, WorkerState};
use headcount_engine::{Advice, ExposeSecret, Fleet, FleetExtras};
use http::{Method, StatusCode};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::worker;
use crate::Context;
use crate::failures::{no_such_worker, unsent};
use crate::reply::{Reply, below};
use crate::web::{Call, Route, Web};

/// How long a release waits for its own deployment, so that the next release need not wait for the next tick.
const DEPLOYMENT_WAIT: Duration = Duration::from_secs(3);
const DEPLOYING: &str = "Marathon is deploying the app";

pub struct Marathon {
    settings: MarathonFleet,
    web: Web,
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
    deployments: Vec<IgnoredAny>,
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
    pub fn new(settings: &MarathonFleet, context: &Context) -> Self {
        Self { settings: settings.clone(), web: Web::new("Marathon", Route::trusting(&settings.ca_file), context) }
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
            reply if reply.status == StatusCode::CONFLICT => Err(Failure::refused(DEPLOYING)),
            reply => reply.found(|| format!("app {:?}; create it, or correct the id", self.settings.app)),
        }
    }

    async fn app(&self) -> Result<App, Failure> {
        let embedded = ["app.tasks", "app.deployments", "app.lastTaskFailure"];
        let call = self.call(Method::GET, self.app_path()).await?;
        let reply = self.send(embedded.iter().fold(call, |call, part| call.query("embed", part))).await?;
        let mut app = reply.json::<Wrapped>()?.app;
        app.last_task_failure.iter_mut().for_each(|failure| failure.message = reply.hidden.quote(&failure.message));
        Ok(app)
    }
}

#[async_trait]
impl Fleet for Marathon {
    async fn observe(&self, _: FleetExtras) -> Result<FleetReading, Failure> {
        let App { instances, tasks, deployments, last_task_failure } = self.app().await?;
        Ok(FleetReading {
            desired: instances,
            workers: tasks.iter().map(|task| worker(&task.id, task.state(), task.staged_at)).collect(),
            victims: Victims::Named,
            settling: (!deployments.is_empty()).then(|| DEPLOYING.to_owned()),
            launch_failure: last_task_failure.map(|failure| failure.message),
            ..FleetReading::default()
        })
    }

    /// PUT would create an app that is missing.
    async fn resize(&self, to: u32) -> Result<(), Failure> {
        self.send(self.call(Method::PATCH, self.app_path()).await?.json(&json!({ "instances": to }))).await.map(drop)
    }

    async fn release(&self, worker: &str, shrink: bool) -> Result<(), Failure> {
        // The call below would as readily kill a task of another app, or lower the count for one that is ending.
        let app = self.app().await.map_err(unsent)?;
        if !app.tasks.iter().any(|task| task.id == worker && task.state() != WorkerState::Out) {
            return Err(no_such_worker(worker));
        }
        if !app.deployments.is_empty() {
            return Err(Failure::refused(DEPLOYING));
        }
        let kill = self.call(Method::POST, vec!["tasks", "delete"]).await?;
        self.send(kill.query("scale", &shrink.to_string()).json(&json!({ "ids": [worker] }))).await?;
        let deployed = async {
            while self.app().await.is_ok_and(|app| !app.deployments.is_empty()) {
                tokio::time::sleep(DEPLOYMENT_WAIT / 10).await;
            }
        };
        let _ = tokio::time::timeout(DEPLOYMENT_WAIT, deployed).await;
        Ok(())
    }

    async fn inspect(&self, _: &Pool) -> Vec<Advice> {
        let deploying = self.app().await.is_ok_and(|app| !app.deployments.is_empty());
        Vec::from_iter(deploying.then(|| {
            Advice::warning(
                format!("{DEPLOYING}, and its size cannot be changed until that ends"),
                "if the deployment is stuck, as for want of resources, cancel it in Marathon",
            )
        }))
    }
}
