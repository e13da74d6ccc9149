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
    created: Timestamp,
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
            created: Timestamp::now(),
        }
    }

    pub fn dynos(&self, process: &str) -> Vec<String> {
        let separator = if self.fir { "-7c9f-x" } else { "." };
        (1..=self.formation[process]).map(|number| format!("{process}{separator}{number}")).collect()
    }

    fn describe(&self, process: &str) -> Value {
        json!({ "type": process, "quantity": self.formation[process], "size": self.size, "app": { "name": APP } })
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
                let dynos = self
                    .formation
                    .keys()
                    .flat_map(|process| self.dynos(process).into_iter().map(move |name| (process, name)));
                let dyno = |(process, name)| json!({ "type": process, "name": name, "state": "up", "created_at": self.created });
                // They are listed by id, which says nothing of their numbers.
                self.ranged(request, dynos.rev().map(dyno).collect())
            }
            ("GET", ["apps", APP, "formation", process]) if self.formation.contains_key(*process) => {
                reply(200, self.describe(process))
            }
            ("PATCH", ["apps", APP, "formation", process]) if self.formation.contains_key(*process) => {
                match request.body["quantity"].as_u64() {
                    Some(quantity @ ..=100) => {
                        self.formation.insert((*process).to_owned(), quantity as u32);
                        reply(200, self.describe(process))
                    }
                    _ => error(422, "cannot_update_above_limit", "An app may have 100 dynos"),
                }
            }
            ("DELETE", ["apps", APP, "dynos", name]) => {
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
