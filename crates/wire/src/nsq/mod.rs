//! NSQ's TCP protocol, version 2. Integers on the wire are big-endian.

pub mod command;
mod compress;
mod frame;
mod identify;

pub use compress::{Compressed, Compression};
pub use frame::{
    Frame, FrameError, ID_LEN, MESSAGE_OVERHEAD, Message, format_id, parse_id, put_error,
    put_message, put_message_head, put_response,
};
pub use identify::{AuthReply, Identify, IdentifyReply};

/// The first bytes that a client sends.
pub const MAGIC: &[u8; 4] = b"  V2";
/// The response that asks a client for a sign of life.
pub const HEARTBEAT: &[u8] = b"_heartbeat_";

const EPHEMERAL: &str = "#ephemeral";

/// What [`is_valid_name`] accepts, for error messages.
pub const NAME_RULE: &str =
    "use 1 to 64 letters, digits, '.', '_' or '-', optionally ending in #ephemeral";

/// Whether NSQ allows this topic or channel name.
pub fn is_valid_name(name: &str) -> bool {
    let stem = name.strip_suffix(EPHEMERAL).unwrap_or(name);
    name.len() <= 64
        && !stem.is_empty()
        && stem.bytes().all(|b| b.is_ascii_alphanumeric() || matches!(b, b'.' | b'_' | b'-'))
}

/// Whether the name asks for a topic or channel that ends with its last user.
pub fn is_ephemeral(name: &str) -> bool {
    name.ends_with(EPHEMERAL)
}

/// Whether the name asks Weir for a channel that is shown a topic's waiting backlog but leaves it
/// for the first real channel.
pub fn is_watcher(channel: &str) -> bool {
    channel.starts_with("watch-") && is_ephemeral(channel)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_follow_nsq() {
        for name in ["a", "..", "A-b_c.9", "t#ephemeral", &"x".repeat(64)] {
            assert!(is_valid_name(name), "{name}");
        }
        let long_with_suffix = "x".repeat(55) + EPHEMERAL;
        for name in ["", "#ephemeral", "a b", "a/b", "é", "a#b", &"x".repeat(65), &long_with_suffix]
        {
            assert!(!is_valid_name(name), "{name}");
        }
    }
}
