//! nsqd's `/stats` and nsqlookupd's `/lookup`, as their source has them.

use std::collections::BTreeMap;

use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::{Request, Service, reply};

/// Messages beyond this many are on disk.
const IN_MEMORY: u64 = 2;

#[derive(Default)]
pub struct Nsqd {
    pub topics: BTreeMap<String, Topic>,
}

#[derive(Default)]
pub struct Topic {
    pub depth: u64,
    pub paused: bool,
    pub channels: BTreeMap<String, Channel>,
}

#[derive(Default)]
pub struct Channel {
    pub depth: u64,
    pub in_flight: u64,
    pub deferred: u64,
    /// Since nsqd started.
    pub received: u64,
    pub paused: bool,
}

impl Nsqd {
    pub fn topic(&mut self, name: &str) -> &mut Topic {
        self.topics.entry(name.to_owned()).or_default()
    }
}

impl Topic {
    /// Every channel gets a copy of each message. A topic that is paused or has no channel keeps them.
    pub fn publish(&mut self, messages: u64) {
        self.depth += messages;
        if !self.paused && !self.channels.is_empty() {
            let messages = std::mem::take(&mut self.depth);
            for channel in self.channels.values_mut() {
                channel.depth += messages;
                channel.received += messages;
            }
        }
    }

    pub fn channel(&mut self, name: &str) -> &mut Channel {
        self.channels.entry(name.to_owned()).or_default();
        self.publish(0);
        self.channels.entry(name.to_owned()).or_default()
    }
}

impl Service for Nsqd {
    fn answer(&mut self, request: &Request) -> Response {
        if request.route() != ("GET", vec!["stats"]) {
            return reply(404, json!({ "message": "NOT_FOUND" }));
        }
        if request.query("format") != "json" {
            return "nsqd v1.3.0\n\nHealth: OK\n".into_response();
        }
        let (topic_filter, channel_filter) = (request.query("topic"), request.query("channel"));
        let passes = |filter: &str, name: &str| filter.is_empty() || filter == name;
        let channel = |(name, channel): (&String, &Channel)| {
            json!({
                "channel_name": name, "depth": channel.depth, "backend_depth": channel.depth.saturating_sub(IN_MEMORY),
                "in_flight_count": channel.in_flight, "deferred_count": channel.deferred, "paused": channel.paused,
                "message_count": channel.received, "clients": null,
            })
        };
        let shown = self.topics.iter().filter(|(name, topic)| {
            passes(&topic_filter, name) && (channel_filter.is_empty() || topic.channels.contains_key(&channel_filter))
        });
        let topics: Vec<Value> = shown
            .map(|(name, topic)| {
                let channels = topic.channels.iter().filter(|(name, _)| passes(&channel_filter, name)).map(channel);
                json!({
                    "topic_name": name, "depth": topic.depth, "backend_depth": topic.depth.saturating_sub(IN_MEMORY),
                    "paused": topic.paused, "channels": channels.collect::<Vec<_>>(),
                })
            })
            .collect();
        reply(200, json!({ "version": "1.3.0", "health": "OK", "topics": (!topics.is_empty()).then_some(topics) }))
    }
}

/// Knows of one topic, on the nsqds at these loopback ports.
pub struct Lookupd {
    pub topic: String,
    pub ports: Vec<u16>,
}

impl Service for Lookupd {
    fn answer(&mut self, request: &Request) -> Response {
        let producer =
            |port| json!({ "broadcast_address": "127.0.0.1", "hostname": "nsqd", "tcp_port": 4150, "http_port": port });
        match request.query("topic") {
            _ if request.route() != ("GET", vec!["lookup"]) => reply(404, json!({ "message": "NOT_FOUND" })),
            topic if topic != self.topic => reply(404, json!({ "message": "TOPIC_NOT_FOUND" })),
            _ => {
                reply(200, json!({ "channels": [], "producers": self.ports.iter().map(producer).collect::<Vec<_>>() }))
            }
        }
    }
}

/// The plain port of an nsqd that was started with `--tls-required`.
pub struct TlsRequired {
    pub https_port: u16,
}

impl Service for TlsRequired {
    fn answer(&mut self, _: &Request) -> Response {
        reply(403, json!({ "message": "TLS_REQUIRED", "https_port": self.https_port }))
    }
}
