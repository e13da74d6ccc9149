//! The decision, against a fleet that does at once what it is told.

mod adoption;
mod agents;
mod budgets;
mod clocks;
mod default_rule;
mod fairness;
mod graceful;
mod guards;
mod measuring;
mod plant;
mod profiles;
mod progress;
mod properties;
mod release;
mod rules;
mod schedule;
mod slots;
mod times;
mod victims;
mod wait_target;
mod world;
