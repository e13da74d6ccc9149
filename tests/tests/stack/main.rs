//! The stack: its template, and its real function binaries driven through the Lambda Runtime API.

mod closed_loop;
mod deploying;
mod leaving;
mod many_pools;
mod metrics;
mod parameters;
mod permissions;
mod sam;
mod scaling;
mod step_policy;
mod upgrading;
mod world;
