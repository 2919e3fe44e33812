//! Queues' declarations, for a file of definitions.

use weirmq_engine::{ChannelRules, Retention};
use weirmq_wire::amqp::Table;

use crate::declaration::{Declaration, Kind};

/// Checks a declaration as if a client had made it. Gives what the engine is to store, the queue's
/// rules, and for a stream its retention.
pub fn declare(
    [durable, auto_delete]: [bool; 2],
    arguments: Table<'_>,
) -> Result<(Vec<u8>, ChannelRules, Option<Retention>), String> {
    let asked = Declaration::new([durable, false, auto_delete], arguments, "a queue");
    let asked = asked.map_err(|fault| fault.to_string())?;
    Ok((
        asked.stored().into(),
        asked.rules(),
        (asked.kind == Kind::Stream).then(|| asked.retention()),
    ))
}

/// The inverse: whether it is durable and auto-delete, and its arguments as a table's entries.
pub fn declaration(stored: &[u8]) -> Option<([bool; 2], Vec<u8>)> {
    let declared = Declaration::from_stored(stored)?;
    Some(([declared.durable, declared.auto_delete], declared.all_arguments().into()))
}
