//! The tick, on back ends that are scripted to change or fail between two calls.

mod acting;
mod formats;
mod rig;
mod state;
