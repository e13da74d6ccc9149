//! The checks before a fleet is marked with its owner.

use headcount_core::{Control, Failure};

use crate::failures::short;

/// The owner that `control` sets, or `None` to remove the mark.
pub fn wanted_by(control: &Control) -> Result<Option<&str>, Failure> {
    match control {
        Control::Owner(owner) => Ok(owner.as_deref()),
        _ => Err(Failure::refused("this fleet has no such setting")),
    }
}

/// Fails if somebody else has marked the fleet since it was read.
pub fn check_free(mark: Option<&str>, wanted: Option<&str>) -> Result<(), Failure> {
    match mark.zip(wanted) {
        Some((other, us)) if other != us => Err(Failure::refused(format!("{} has just taken the fleet", short(other)))),
        _ => Ok(()),
    }
}
