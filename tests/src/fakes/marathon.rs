//! One app of Marathon's v2 API, with its tasks and its one deployment at a time.

use axum::response::Response;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Request, Service, reply};

pub const APP: &str = "/shop/worker";
pub const TOKEN: &str = "marathon-test-token";
/// A deployment ends after the app has been read this many times.
const DEPLOYMENT_READINGS: u32 = 2;

#[derive(Default)]
pub struct Marathon {
    pub instances: usize,
    /// Oldest first.
    pub tasks: Vec<(String, Timestamp)>,
    /// The readings left until the deployment ends; 0 if there is none.
    pub deploying: u32,
    /// The latest deployment's number, which is in its id.
    pub deployment: u32,
    /// The most tasks that the cluster can hold. A deployment that needs more never ends.
    pub room: Option<usize>,
    /// The most instances that its validation lets an app have.
    pub limit: Option<u64>,
    pub grace_seconds: Option<u64>,
    launched: u32,
}

impl Marathon {
    /// Kills the youngest, or launches more.
    fn converge(&mut self) {
        self.tasks.truncate(self.instances);
        while self.tasks.len() < self.instances.min(self.room.unwrap_or(usize::MAX)) {
            self.launched += 1;
            self.tasks.push((format!("shop_worker.instance-{}._app.1", self.launched), Timestamp::now()));
        }
    }

    fn deployment_id(&self) -> String {
        format!("d{}", self.deployment)
    }

    fn deploy(&mut self, request: &Request, change: impl FnOnce(&mut Self)) -> Response {
        if self.deploying > 0 && request.query("force") != "true" {
            return reply(
                409,
                json!({ "message": "A deployment has locked the app", "deployments": [{ "id": self.deployment_id() }] }),
            );
        }
        change(self);
        self.deploying = DEPLOYMENT_READINGS;
        self.deployment += 1;
        reply(200, json!({ "deploymentId": self.deployment_id(), "version": Timestamp::now() }))
    }

    fn read(&mut self, request: &Request) -> Response {
        let was_deploying = self.deploying > 0;
        self.deploying = self.deploying.saturating_sub(1);
        if self.deploying == 0 {
            self.converge();
            self.deploying = u32::from(was_deploying && self.tasks.len() < self.instances);
        }
        let mut app =
            json!({ "id": APP, "instances": self.instances, "taskKillGracePeriodSeconds": self.grace_seconds });
        let task = |(id, at): &(String, Timestamp)| json!({ "id": id, "appId": APP, "host": "agent-1", "state": "TASK_RUNNING", "stagedAt": at, "startedAt": at });
        for part in request.queries("embed") {
            match part.as_str() {
                "app.tasks" => app["tasks"] = self.tasks.iter().map(task).collect(),
                "app.deployments" => {
                    app["deployments"] =
                        (self.deploying > 0).then(|| json!({ "id": self.deployment_id() })).into_iter().collect()
                }
                _ => {}
            }
        }
        reply(200, json!({ "app": app }))
    }

    fn kill(&mut self, request: &Request) -> Response {
        let ids = request.body["ids"].as_array().cloned().unwrap_or_default();
        let kill = |app: &mut Self| {
            let before = app.tasks.len();
            app.tasks.retain(|(id, _)| !ids.contains(&Value::from(id.as_str())));
            before - app.tasks.len()
        };
        if request.query("scale") == "true" {
            return self.deploy(request, |app| app.instances -= kill(app));
        }
        kill(self);
        reply(200, json!({ "tasks": [] }))
    }
}

impl Service for Marathon {
    fn answer(&mut self, request: &Request) -> Response {
        if request.header("authorization") != format!("token={TOKEN}") {
            return reply(401, json!({ "message": "Not signed in" }));
        }
        let (method, path) = request.route();
        match (method, &path[..], request.body["instances"].as_u64()) {
            ("GET", ["v2", "apps", "shop", "worker"], _) => self.read(request),
            ("PATCH", _, Some(instances)) if self.limit.is_some_and(|limit| instances > limit) => {
                reply(422, json!({ "message": "Object is not valid", "details": [{ "path": "/instances" }] }))
            }
            ("PATCH", ["v2", "apps", "shop", "worker"], Some(instances)) => {
                self.deploy(request, |app| app.instances = instances as usize)
            }
            ("POST", ["v2", "tasks", "delete"], _) => self.kill(request),
            _ => reply(404, json!({ "message": "No such app" })),
        }
    }
}
