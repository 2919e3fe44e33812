//! What closes a channel or a connection, with RabbitMQ's codes.

use std::fmt::{self, Display};

use bytes::{BufMut, BytesMut};
use weirmq_wire::amqp::{FrameError, Malformed, Put, method, put_method};

pub(crate) type Result<T = (), E = Fault> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Code {
    ConnectionForced = 320,
    AccessRefused = 403,
    NotFound = 404,
    ResourceLocked = 405,
    PreconditionFailed = 406,
    FrameError = 501,
    CommandInvalid = 503,
    ChannelError = 504,
    UnexpectedFrame = 505,
    ResourceError = 506,
    NotAllowed = 530,
    NotImplemented = 540,
    InternalError = 541,
}

#[derive(Debug)]
pub(crate) struct Fault {
    code: Code,
    why: String,
    /// The method at fault, or 0.
    pub method: u32,
}

impl Code {
    #[cold]
    pub fn because(self, why: impl Display) -> Fault {
        Fault { code: self, why: why.to_string(), method: 0 }
    }

    fn name(self) -> &'static str {
        match self {
            Self::ConnectionForced => "CONNECTION_FORCED",
            Self::AccessRefused => "ACCESS_REFUSED",
            Self::NotFound => "NOT_FOUND",
            Self::ResourceLocked => "RESOURCE_LOCKED",
            Self::PreconditionFailed => "PRECONDITION_FAILED",
            Self::FrameError => "FRAME_ERROR",
            Self::CommandInvalid => "COMMAND_INVALID",
            Self::ChannelError => "CHANNEL_ERROR",
            Self::UnexpectedFrame => "UNEXPECTED_FRAME",
            Self::ResourceError => "RESOURCE_ERROR",
            Self::NotAllowed => "NOT_ALLOWED",
            Self::NotImplemented => "NOT_IMPLEMENTED",
            Self::InternalError => "INTERNAL_ERROR",
        }
    }
}

/// The commonest fault.
pub(crate) fn precondition<T>(why: impl Display) -> Result<T> {
    Err(Code::PreconditionFailed.because(why))
}

impl Fault {
    pub fn in_method(self, method: u32) -> Self {
        Self { method, ..self }
    }

    pub fn ends_connection(&self) -> bool {
        !(400..500).contains(&(self.code as u16))
    }

    /// On channel 0 it closes the connection.
    pub fn put_close(&self, out: &mut BytesMut, channel: u16) {
        let (close, text) = (
            if channel == 0 { method::CONNECTION_CLOSE } else { method::CHANNEL_CLOSE },
            self.text(),
        );
        put_method(out, channel, close, |out| {
            out.put_u16(self.code as u16);
            out.put_short(&text[..text.floor_char_boundary(255)]);
            out.put_u32(self.method);
        });
    }

    fn text(&self) -> String {
        format!("{} - {}", self.code.name(), self.why)
    }
}

/// Safe to log, though it quotes what a client sent.
impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text().chars().take(500).try_for_each(|c| match c.is_control() {
            true => c.escape_debug().fmt(f),
            false => c.fmt(f),
        })
    }
}

impl From<Malformed> for Fault {
    fn from(malformed: Malformed) -> Self {
        Code::FrameError.because(format_args!("a frame cannot be read: {malformed}"))
    }
}

impl From<FrameError> for Fault {
    fn from(error: FrameError) -> Self {
        Code::FrameError.because(error)
    }
}

impl From<weirmq_access::Forbidden> for Fault {
    fn from(why: weirmq_access::Forbidden) -> Self {
        Code::AccessRefused.because(why)
    }
}
