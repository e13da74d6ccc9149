//! SQS on loopback for `guard --sqs-proxy`: the HTTP, both wire protocols and the signing.

mod access;
mod environment;
mod queues;
mod relay;
mod replies;
mod request;
mod server;
mod upstream;

pub use access::Access;
pub use environment::worker_variables;
pub use relay::Relay;
pub use server::{listen, serve};
pub use upstream::Sqs;
