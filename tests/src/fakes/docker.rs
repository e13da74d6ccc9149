//! The containers, images, services and tasks of Docker's Engine API, version 1.41.

use std::collections::BTreeSet;

use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Request, Service, reply, with_header};

const VERSION: &str = "1.41";
/// The one image that can be pulled.
pub const PUBLIC_IMAGE: &str = "busybox:latest";

#[derive(Default)]
pub struct Docker {
    pub images: BTreeSet<String>,
    pub containers: Vec<Container>,
    pub services: Vec<SwarmService>,
    /// Whether a container goes on running after a signal, as one with a job to finish does.
    pub busy: bool,
    /// How many service updates will lose a race with somebody else's.
    pub races: u32,
    /// Whether an authorization plug-in forbids service updates.
    pub forbids_updates: bool,
    /// The slot whose tasks crash, and the one whose task fits on no node.
    pub crashing_slot: Option<u64>,
    pub unplaceable_slot: Option<u64>,
    /// The states of tasks that a scale-down has removed, and that are still listed.
    pub removed_tasks: Vec<&'static str>,
    made: u32,
}

pub struct Container {
    pub id: String,
    pub name: String,
    /// The body of the call that created it.
    pub spec: Value,
    pub created: i64,
    /// "created", "running" or "exited".
    pub state: &'static str,
    pub exit_code: u8,
    pub signals: Vec<String>,
}

pub struct SwarmService {
    pub id: String,
    pub spec: Value,
    pub version: u64,
    pub update_state: Option<&'static str>,
}

fn error(status: u16, message: &str) -> Response {
    reply(status, json!({ "message": message }))
}

fn image() -> Value {
    json!({
        "Id": "sha256:1", "Parent": "", "Comment": "", "Created": Timestamp::UNIX_EPOCH, "Container": "", "Author": "",
        "DockerVersion": "", "Architecture": "amd64", "Os": "linux", "Size": 1, "VirtualSize": 1,
        "GraphDriver": { "Name": "overlay2", "Data": {} }, "RootFS": { "Type": "layers" },
    })
}

fn filter(request: &Request, name: &str) -> Vec<String> {
    let filters: Value = serde_json::from_str(&request.query("filters")).unwrap_or_default();
    serde_json::from_value(filters[name].clone()).unwrap_or_default()
}

impl Docker {
    fn new_id(&mut self) -> String {
        self.made += 1;
        format!("{:064x}", self.made)
    }

    fn has_image(&self, image: &str) -> bool {
        self.images.contains(image) || self.images.contains(&format!("{image}:latest"))
    }

    fn pull(&mut self, image: String) -> Response {
        if image != PUBLIC_IMAGE {
            let failure = json!({ "error": "no such manifest", "errorDetail": { "message": "no such manifest" } });
            return format!("{}\r\n{failure}\r\n", json!({ "status": "Pulling" })).into_response();
        }
        self.images.insert(image);
        reply(200, json!({ "status": "Downloaded" }))
    }

    fn list(&self, request: &Request) -> Response {
        let labels = filter(request, "label");
        let shown = self.containers.iter().rev().filter(|container| {
            let has = |label: &String| {
                label.split_once('=').is_some_and(|(key, value)| container.spec["Labels"][key] == value)
            };
            labels.iter().all(has) && (request.query("all") == "true" || container.state == "running")
        });
        let summary = |it: &Container| {
            let status =
                if it.state == "exited" { format!("Exited ({}) 1 second ago", it.exit_code) } else { "Up".to_owned() };
            json!({
                "Id": it.id, "Names": [format!("/{}", it.name)], "Image": it.spec["Image"], "Created": it.created,
                "State": it.state, "Status": status, "Labels": it.spec["Labels"],
            })
        };
        reply(200, shown.map(summary).collect())
    }

    fn create(&mut self, request: &Request) -> Response {
        let (id, name, spec) = (self.new_id(), request.query("name"), request.body.clone());
        if !self.has_image(spec["Image"].as_str().unwrap_or_default()) {
            return error(404, "no such image");
        }
        if self.containers.iter().any(|container| container.name == name) {
            return error(409, "the name is taken");
        }
        let created = Timestamp::now().as_second();
        self.containers.push(Container {
            id: id.clone(),
            name,
            spec,
            created,
            state: "created",
            exit_code: 0,
            signals: Vec::new(),
        });
        reply(201, json!({ "Id": id, "Warnings": [] }))
    }

    fn change(&mut self, id: &str, action: &str, request: &Request) -> Response {
        let Some(index) = self.containers.iter().position(|it| it.id == id || it.name == id) else {
            return error(404, "no such container");
        };
        let container = &mut self.containers[index];
        match (action, container.state == "running") {
            ("start", true) => return reply(304, Value::Null),
            ("start", false) => container.state = "running",
            ("kill", false) => return error(409, "it is not running"),
            ("kill", true) => {
                container.signals.push(request.query("signal"));
                if !self.busy {
                    (container.state, container.exit_code) = ("exited", 143);
                }
            }
            ("rename", _) => container.name = request.query("name"),
            ("remove", true) if request.query("force") != "true" => return error(409, "it is running"),
            ("remove", _) => drop(self.containers.remove(index)),
            _ => return error(404, "no such call"),
        }
        reply(204, Value::Null)
    }

    fn service(&mut self, id: &str, method: &str, request: &Request) -> Response {
        let Some(service) = self.services.iter_mut().find(|it| it.id == id || it.spec["Name"] == id) else {
            return error(404, "no such service");
        };
        if method == "GET" {
            let mut body = json!({ "ID": service.id, "Version": { "Index": service.version }, "Spec": service.spec });
            if let Some(state) = service.update_state {
                body["UpdateStatus"] = json!({ "State": state });
            }
            return reply(200, body);
        }
        if self.forbids_updates {
            return error(403, "authorization denied by plugin");
        }
        service.version += u64::from(self.races > 0);
        self.races = self.races.saturating_sub(1);
        if request.query("version") != service.version.to_string() {
            return error(500, "rpc error: code = Unknown desc = update out of sequence");
        }
        (service.spec, service.version) = (request.body.clone(), service.version + 1);
        // Any update sets a paused rollout going again.
        service.update_state = service.update_state.filter(|state| state.ends_with("paused")).and(Some("updating"));
        reply(200, json!({ "Warnings": [] }))
    }

    /// Each service has a task that was shut down, as an engine keeps some history.
    fn tasks(&self, request: &Request) -> Response {
        let (services, states) = (filter(request, "service"), filter(request, "desired-state"));
        let mut tasks = Vec::new();
        for service in
            self.services.iter().filter(|it| services.iter().any(|id| *id == it.id || it.spec["Name"] == **id))
        {
            for slot in 0..=service.spec["Mode"]["Replicated"]["Replicas"].as_u64().unwrap_or(0) {
                let history = match Some(slot) {
                    Some(0) => {
                        let removed = self.removed_tasks.iter().map(|state| ("remove", json!({ "State": state })));
                        removed.chain([("shutdown", json!({ "State": "shutdown" }))]).collect()
                    }
                    slot if slot == self.crashing_slot => vec![
                        ("shutdown", json!({ "State": "failed", "Err": "task: non-zero exit (1)" })),
                        ("ready", json!({ "State": "ready" })),
                    ],
                    slot if slot == self.unplaceable_slot => {
                        vec![("running", json!({ "State": "pending", "Err": "no suitable node" }))]
                    }
                    _ => vec![("running", json!({ "State": "running" }))],
                };
                for (life, (desired, status)) in history.into_iter().enumerate() {
                    tasks.extend((states.is_empty() || states.iter().any(|wanted| wanted == desired)).then(|| {
                        json!({
                            "ID": format!("task{slot}-{life}"), "ServiceID": service.id, "Slot": slot,
                            "CreatedAt": Timestamp::now(), "DesiredState": desired, "Status": status,
                        })
                    }));
                }
            }
        }
        reply(200, tasks.into())
    }
}

impl Service for Docker {
    fn answer(&mut self, request: &Request) -> Response {
        let (method, path) = request.route();
        let path = match &path[..] {
            [version, rest @ ..] if version.strip_prefix('v') == Some(VERSION) => rest,
            [version, ..] if version.starts_with("v1.") => return error(400, "that version is not served"),
            all => all,
        };
        match (method, path) {
            ("GET", ["_ping"]) => with_header("OK".into_response(), "api-version", VERSION),
            ("GET", ["images", name @ .., "json"]) if self.has_image(&name.join("/")) => reply(200, image()),
            ("POST", ["images", "create"]) => self.pull(request.query("fromImage")),
            ("GET", ["containers", "json"]) => self.list(request),
            ("POST", ["containers", "create"]) => self.create(request),
            ("POST", ["containers", id, action]) => self.change(id, action, request),
            ("DELETE", ["containers", id]) => self.change(id, "remove", request),
            ("POST", ["services", "create"]) => {
                let id = self.new_id();
                self.services.push(SwarmService {
                    id: id.clone(),
                    spec: request.body.clone(),
                    version: 1,
                    update_state: None,
                });
                reply(201, json!({ "ID": id }))
            }
            ("DELETE", ["services", name]) => {
                self.services.retain(|service| service.spec["Name"] != *name);
                reply(200, Value::Null)
            }
            ("GET", ["services", id]) | ("POST", ["services", id, "update"]) => self.service(id, method, request),
            ("GET", ["tasks"]) => self.tasks(request),
            _ => error(404, "no such thing"),
        }
    }
}
