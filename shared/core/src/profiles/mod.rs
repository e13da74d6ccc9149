//! Which slots each agent may use.

pub(crate) mod grants;
