//! Queues. Every way of receiving is a [`transaction::Transaction`]; the calls differ in how it is
//! settled.

mod downstream;
mod info;
mod receive;
mod reply;
mod send;
mod stream;
mod transaction;

use std::time::Duration;

pub(crate) use downstream::{Transactions, downstream};
pub(crate) use info::info;
pub(crate) use receive::{ack_all, receive};
pub(crate) use send::{send_batch, send_one, upstream};
pub(crate) use stream::transact;
use weirmq_access::Right;

use crate::error::{Error, Result};
use crate::names::{Pattern, check_client};
use crate::view::View;

/// Checks a number of seconds against a limit. 0 is `None`.
fn seconds(value: i32, most: Duration, error: fn(Duration) -> Error) -> Result<Option<Duration>> {
    let time = value.try_into().map(Duration::from_secs).ok().filter(|&time| time <= most);
    Ok(Some(time.ok_or_else(|| error(most))?).filter(|time| !time.is_zero()))
}

fn wait(node: &View, value: i32) -> Result<Duration> {
    Ok(seconds(value, node.options.queue_max_wait, Error::Wait)?
        .unwrap_or(node.options.queue_default_wait))
}

fn check_receiver(node: &View, client_id: &str, queue: &str) -> Result<()> {
    check_client(client_id)?;
    Pattern::Queues.check(queue)?;
    node.introduce(client_id);
    node.need(Right::Read, queue)
}
