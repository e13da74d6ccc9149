//! The tick, on back ends that are scripted to change or fail between two calls.

mod acting;
mod budgets;
mod formats;
mod frameworks;
mod owners;
mod resizing;
mod rig;
mod scheduler;
mod state;
