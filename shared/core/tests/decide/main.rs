//! The decision, against a fleet that does at once what it is told.

mod adoption;
mod agents;
mod config;
mod fairness;
mod profiles;
mod properties;
mod release;
mod rules;
mod schedule;
mod world;
