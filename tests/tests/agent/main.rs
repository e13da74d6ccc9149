//! `headcount-agent` as a process, against moto. Its timers are tested in `agent/tests`, in virtual time.

mod example_stack;
mod fleet;
mod guard;
mod logs;
mod machine;
mod processes;
mod proxy;
mod rig;
mod run;
mod trouble;
mod usage;
