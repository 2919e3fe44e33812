//! AMQP 0-9-1 as RabbitMQ serves it, translated to the engine. A vhost is a namespace, a queue is a
//! topic's channel `default`, and a stream is a topic with retention.

mod batch;
mod connection;
mod declaration;
mod definitions;
mod fault;
mod login;
mod node;
mod options;
mod routes;
mod server;
mod session;
mod unacked;

pub use connection::refuse;
pub use definitions::{declaration, declare};
pub use options::Options;
pub use server::Server;
