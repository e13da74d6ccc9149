//! The AWS adapters, and the real engine on top of them, against moto.
//!
//! What moto does not model, such as a lifecycle hook's wait or an instance refresh, is put into its replies by the proxy,
//! in the shapes of the services' API references.

mod adoption;
mod audit;
mod batching;
mod bulk_release;
mod contract;
mod ecs;
mod failures;
mod faults;
mod group;
mod inspect;
mod leaving;
mod owner;
mod permissions;
mod queue;
mod release;
mod rig;
mod rollout;
mod rules;
mod secrets;
mod spot_fleet;
mod store;
