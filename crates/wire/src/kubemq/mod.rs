//! KubeMQ's gRPC messages.

include!(concat!(env!("OUT_DIR"), "/kubemq.rs"));

/// What every method's path starts with, between slashes.
pub const SERVICE: &str = "kubemq.kubemq";
/// For reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/kubemq.descriptors"));
/// Queries sent here create, delete and list channels.
pub const INTERNAL_CHANNEL: &str = "kubemq.cluster.internal.requests";
/// The tag that tells a subscriber who sent an event.
pub const SENDER_TAG: &str = "x-kubemq-client-id";
