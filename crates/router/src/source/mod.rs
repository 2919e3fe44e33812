//! Where messages come from, and how each broker is told what became of them.

pub mod amqp;
pub mod nsq;
