//! The formations and dynos of Heroku's Platform API, with its ranges and its rate limit.

use std::collections::BTreeMap;

use axum::response::Response;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Request, Service, reply, with_header};

pub const APP: &str = "shop";
pub const API_KEY: &str = "heroku-test-key";

/// One account with one app.
pub struct Heroku {
    /// The quantity of each process type.
    pub formation: BTreeMap<String, u32>,
    pub size: &'static str,
    /// Whether its dynos are of the Fir generation, whose names have no number.
    pub fir: bool,
    /// The calls that are left. They are not regained.
    pub tokens: u32,
    /// The most that one reply lists.
    pub page: usize,
    pub restarted: Vec<String>,
    /// The names of the dynos that have crashed.
    pub crashed: Vec<String>,
    /// When each dyno that has been listed was created. A restart makes a new one of the same name.
    created: BTreeMap<String, Timestamp>,
}

impl Heroku {
    pub fn new(processes: &[&str]) -> Self {
        let formation = processes.iter().map(|&process| (process.to_owned(), 0)).collect();
        Self {
            formation,
            size: "Standard-1X",
            fir: false,
            tokens: 4500,
            page: 1000,
            restarted: Vec::new(),
            crashed: Vec::new(),
            created: BTreeMap::new(),
        }
    }

    pub fn dynos(&self, process: &str) -> Vec<String> {
        let separator = if self.fir { "-7c9f-x" } else { "." };
        (1..=self.formation[process]).map(|number| format!("{process}{separator}{number}")).collect()
    }

    fn describe(&self, process: &str) -> Value {
        json!({ "type": process, "quantity": self.formation[process], "size": self.size, "app": { "name": APP } })
    }

    fn list_dynos(&mut self) -> Vec<Value> {
        let mut listed = Vec::new();
        for process in self.formation.keys() {
            for name in self.dynos(process) {
                let created = *self.created.entry(name.clone()).or_insert_with(Timestamp::now);
                let state = if self.crashed.contains(&name) { "crashed" } else { "up" };
                listed.push(json!({ "type": process, "name": name, "state": state, "created_at": created }));
            }
        }
        // They are listed by id, which says nothing of their numbers.
        listed.reverse();
        listed
    }

    fn scale(&mut self, process: &str, quantity: u64) -> Response {
        let limit = if self.size.starts_with("Performance") { 10 } else { 100 };
        if quantity > limit {
            let message = format!("A process type may have {limit} dynos of this size");
            return reply(422, json!({ "id": "cannot_update_above_limit", "message": message, "limit": limit }));
        }
        self.formation.insert(process.to_owned(), quantity as u32);
        let names: Vec<String> = self.formation.keys().flat_map(|process| self.dynos(process)).collect();
        self.created.retain(|name, _| names.contains(name));
        reply(200, self.describe(process))
    }

    fn ranged(&self, request: &Request, all: Vec<Value>) -> Response {
        let range = request.header("range");
        let number = |after: &str| range.split_once(after)?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
        let (skipped, most) = (number("]").unwrap_or(0), number("max=").unwrap_or(200).min(self.page));
        let page = all.iter().skip(skipped).take(most).cloned().collect();
        match skipped + most {
            end if end < all.len() => with_header(reply(206, page), "next-range", format!("id ]{end}..; max={most}")),
            _ => reply(200, page),
        }
    }

    fn act(&mut self, request: &Request) -> Response {
        let (method, path) = request.route();
        match (method, &path[..]) {
            ("GET", ["apps", APP, "formation"]) => {
                self.ranged(request, self.formation.keys().map(|process| self.describe(process)).collect())
            }
            ("GET", ["apps", APP, "dynos"]) => {
                let dynos = self.list_dynos();
                self.ranged(request, dynos)
            }
            ("GET", ["apps", APP, "formation", process]) if self.formation.contains_key(*process) => {
                reply(200, self.describe(process))
            }
            ("PATCH", ["apps", APP, "formation", process]) if self.formation.contains_key(*process) => {
                match request.body["quantity"].as_u64() {
                    Some(quantity) => self.scale(process, quantity),
                    None => error(422, "invalid_params", "The quantity must be a number"),
                }
            }
            ("DELETE", ["apps", APP, "dynos", name]) => {
                self.created.remove(*name);
                self.restarted.push((*name).to_owned());
                reply(202, json!({}))
            }
            _ => error(404, "not_found", "No such app or process type"),
        }
    }
}

fn error(status: u16, id: &str, message: &str) -> Response {
    reply(status, json!({ "id": id, "message": message }))
}

impl Service for Heroku {
    fn answer(&mut self, request: &Request) -> Response {
        if request.header("accept") != "application/vnd.heroku+json; version=3" {
            return error(406, "not_acceptable", "Ask for version 3");
        }
        if request.header("authorization") != format!("Bearer {API_KEY}") {
            return error(401, "unauthorized", "The credentials are wrong");
        }
        let response = if self.tokens == 0 { error(429, "rate_limit", "No calls are left") } else { self.act(request) };
        self.tokens = self.tokens.saturating_sub(1);
        with_header(response, "ratelimit-remaining", self.tokens)
    }
}
