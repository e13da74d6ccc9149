//! The `headcount` command and the library, used as their users would.

mod check;
mod contract;
mod daemon;
mod files;
mod frameworks;
mod infra;
mod init;
mod library;
mod limits;
mod logins;
mod on_aws;
mod operating;
mod passwords;
mod record;
mod reference;
mod schedule;
mod secrets;
mod site;
