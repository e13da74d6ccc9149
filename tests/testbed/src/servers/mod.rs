//! The servers. Each `start` installs what it needs, and returns once the server answers.

mod aws;
mod azurite;
mod kubernetes;
mod postgres;
mod rabbitmq;
mod redis;

pub use aws::{Ministack, Moto};
pub use azurite::Azurite;
pub use kubernetes::Kubernetes;
pub use postgres::Postgres;
pub use rabbitmq::RabbitMq;
pub use redis::Redis;

use crate::Process;

fn http(port: u16) -> String {
    format!("http://127.0.0.1:{port}")
}

/// Starts a server that is ready as soon as it listens.
fn listen(command: &mut std::process::Command, port: u16) -> anyhow::Result<Process> {
    let mut process = Process::spawn(command)?;
    process.wait_for_port(port)?;
    Ok(process)
}
