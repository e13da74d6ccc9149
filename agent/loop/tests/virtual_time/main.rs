//! The agent's logic in tokio's paused time, where minutes of timers pass at once.

mod grants;
mod guard;
mod handshake;
mod jobs;
mod proxy;
mod short_jobs;
mod trouble;
mod world;
