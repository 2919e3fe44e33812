//! AMQP 0-9-1, as RabbitMQ speaks it. Decoding borrows from the input and allocates nothing.

mod death;
mod fields;
mod frame;
mod json;
mod message;
pub mod method;
mod properties;
mod table;

pub use death::{Death, Reason};
pub use fields::{Malformed, Put, Reader};
pub use frame::{
    BODY, FRAME_OVERHEAD, Frame, FrameError, HEADER, HEARTBEAT, HEARTBEAT_FRAME, METHOD,
    PROTOCOL_HEADER, begin_frame, end_frame, put_body, put_content_header, put_frame_head,
    put_method,
};
pub use json::{age, table_from_json};
pub use message::Envelope;
pub use properties::{Properties, Property};
pub use table::{DEEPEST, Table, Value};
