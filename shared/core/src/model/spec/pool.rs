//! A pool: one fleet, the queues that it serves, and one rule.

use std::ops::Deref;

use super::check;
use super::problem::Problem;
use super::settings::PoolSettings;

/// Settings that have passed [`PoolSettings::check`], which is the only way to make one.
#[derive(Debug, Clone)]
pub struct Pool(PoolSettings);

impl Deref for Pool {
    type Target = PoolSettings;

    fn deref(&self) -> &PoolSettings {
        &self.0
    }
}

impl Pool {
    /// A copy with some settings changed, checked again.
    pub fn edited(&self, edit: impl FnOnce(&mut PoolSettings)) -> Result<Self, Vec<Problem>> {
        let mut settings = self.0.clone();
        edit(&mut settings);
        settings.check()
    }

    /// A copy that decides and reports, but changes nothing.
    pub fn as_dry_run(&self) -> Self {
        Self(PoolSettings { dry_run: true, ..self.0.clone() })
    }
}

impl PoolSettings {
    pub fn check(self) -> Result<Pool, Vec<Problem>> {
        let problems = check::problems(&self);
        if problems.is_empty() { Ok(Pool(self)) } else { Err(problems) }
    }
}
