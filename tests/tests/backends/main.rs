//! The queues and fleets outside AWS: the contract suite on each, its quirks, and whole runs of the daemon.

mod azure;
mod command;
mod config;
mod daemon;
mod docker;
mod heroku;
mod kubernetes;
mod marathon;
mod nsq;
mod processes;
mod rabbitmq;
mod redis_layouts;
mod refusals;
mod safety;
mod secret_urls;
mod settings;
mod site;
mod state;
mod support;
mod tls;
