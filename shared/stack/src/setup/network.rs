//! The subnets and security groups from which the functions last reached every queue and fleet.
//!
//! It is stored, not taken from the update's old properties, so that a rollback to it has no check to fail.

use headcount_core::Failure;
use headcount_engine::timed;
use headcount_store::Format;

use crate::{Stack, admission};

const FORMAT: Format = Format::state(1);
const KEY: &str = "network";

/// After a move to another network, tries every pool of `toml` from there. `network` is empty outside a VPC.
pub(super) async fn check(stack: &Stack, network: &str, toml: &str) -> Result<(), Failure> {
    if tried(stack).await? == network {
        return Ok(());
    }
    let reached = admission::reach_all(&*stack.engine(toml).await?).await;
    reached.map_err(|failure| failure.after("with these Subnets and SecurityGroups, "))
}

/// Notes that a deploy has put a configuration in force from this network.
pub(super) async fn keep(stack: &Stack, network: &str) -> Result<(), Failure> {
    if tried(stack).await? == network {
        return Ok(());
    }
    let mut update = FORMAT.update();
    update.set.push(("tried".to_owned(), Some(network.to_owned())));
    timed(stack.stored.0.update(KEY, &update)).await.map(drop)
}

async fn tried(stack: &Stack) -> Result<String, Failure> {
    let item = timed(stack.stored.0.get(&[KEY.to_owned()])).await?.pop();
    Ok(item.and_then(|mut item| item.remove("tried")).unwrap_or_default())
}
