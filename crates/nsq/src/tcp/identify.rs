//! IDENTIFY: what a client asks for, against what the node allows.

use std::time::Duration;

use weirmq_wire::nsq::{Compression, Identify, IdentifyReply};

use super::command::Fatal;
use crate::NSQ_VERSION;
use crate::node::Node;

/// What a connection has agreed. A later IDENTIFY changes only what it names.
pub(super) struct Terms {
    /// `None` if turned off.
    pub heartbeat: Option<Duration>,
    pub msg_timeout: Duration,
    /// The percentage of messages to deliver; 0 for all.
    pub sample_rate: u8,
    /// Every write is flushed at once, so all that matters is whether buffering is turned off.
    buffer_size: i64,
    buffer_timeout: i64,
}

/// The layers that go under the protocol once the reply has been sent.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Upgrade {
    pub tls: bool,
    pub compression: Option<Compression>,
}

fn millis(time: Duration) -> i64 {
    time.as_millis().try_into().unwrap_or(i64::MAX)
}

fn within(field: &str, value: i64, least: i64, most: i64) -> Result<i64, Fatal> {
    if (least..=most).contains(&value) {
        return Ok(value);
    }
    // nsqd's very words, which clients compare whole; so the range goes to the log instead.
    tracing::warn!("a client asked for {field} {value}, where {least} to {most} is allowed");
    Err(Fatal::new("E_BAD_BODY", format_args!("IDENTIFY {field} ({value}) is invalid")))
}

impl Terms {
    pub fn new(node: &Node) -> Self {
        Self {
            heartbeat: Some(Duration::from_secs(30)),
            msg_timeout: node.options.msg_timeout,
            sample_rate: 0,
            buffer_size: 16 << 10,
            buffer_timeout: millis(node.options.output_buffer_timeout),
        }
    }

    /// Whether the client lets messages wait to be written together.
    pub fn buffers(&self) -> bool {
        self.buffer_timeout > 0
    }

    /// Returns the response, and the upgrade that it promises.
    pub fn negotiate(
        &mut self,
        asked: &Identify,
        node: &Node,
    ) -> Result<(Vec<u8>, Upgrade), Fatal> {
        let options = &node.options;
        let time = |field, value, most| {
            within(field, value, 1000, millis(most)).map(|ms| Duration::from_millis(ms as u64))
        };
        self.heartbeat = match asked.heartbeat_interval {
            -1 => None,
            0 => self.heartbeat,
            ms => Some(time("heartbeat interval", ms, options.max_heartbeat_interval)?),
        };
        if asked.msg_timeout != 0 {
            self.msg_timeout = time("msg timeout", asked.msg_timeout, options.max_msg_timeout)?;
        }
        self.sample_rate = within("sample rate", asked.sample_rate, 0, 99)? as u8;
        let (least, most) = (options.min_output_buffer_timeout, options.max_output_buffer_timeout);
        self.buffer_timeout = match asked.output_buffer_timeout {
            -1 => 0,
            0 => self.buffer_timeout,
            ms => within("output buffer timeout", ms, millis(least), millis(most))?,
        };
        match asked.output_buffer_size {
            -1 => (self.buffer_size, self.buffer_timeout) = (1, 0),
            0 => {}
            size => {
                let most = options.max_output_buffer_size.into();
                self.buffer_size = within("output buffer size", size, 64, most)?;
            }
        }
        if !asked.feature_negotiation {
            return Ok((b"OK".into(), Upgrade::default()));
        }

        let (snappy, deflate) = (asked.snappy && options.snappy, asked.deflate && options.deflate);
        let level = if deflate && asked.deflate_level > 0 { asked.deflate_level } else { 6 };
        let deflate_level = level.min(options.max_deflate_level.into()) as u32;
        let compression = match (snappy, deflate) {
            (true, true) => {
                return Err(Fatal::new("E_IDENTIFY_FAILED", "choose snappy or deflate, not both"));
            }
            (true, false) => Some(Compression::Snappy),
            (false, true) => Some(Compression::Deflate(deflate_level)),
            (false, false) => None,
        };
        let reply = IdentifyReply {
            max_rdy_count: options.max_rdy_count,
            version: NSQ_VERSION.into(),
            max_msg_timeout: millis(options.max_msg_timeout) as u64,
            msg_timeout: millis(self.msg_timeout) as u64,
            tls_v1: asked.tls_v1 && node.tls.is_some(),
            deflate,
            deflate_level,
            max_deflate_level: options.max_deflate_level,
            snappy,
            sample_rate: self.sample_rate,
            auth_required: node.gate.needs_login(),
            output_buffer_size: self.buffer_size,
            output_buffer_timeout: self.buffer_timeout,
            watchers: true,
        };
        let json =
            serde_json::to_vec(&reply).map_err(|why| Fatal::new("E_IDENTIFY_FAILED", why))?;
        Ok((json, Upgrade { tls: reply.tls_v1, compression }))
    }
}
