//! The decision, against a fleet that does at once what it is told.

mod adoption;
mod agents;
mod config;
mod fairness;
mod plant;
mod profiles;
mod progress;
mod properties;
mod release;
mod rules;
mod schedule;
mod wait_target;
mod world;
