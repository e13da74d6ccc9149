//! The tick, on back ends that are scripted to change or fail between two calls.

mod acting;
mod rig;
mod state;
