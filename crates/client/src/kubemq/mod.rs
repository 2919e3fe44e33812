//! KubeMQ's five patterns, over gRPC.

pub mod grpc;
mod options;

pub use options::Options;
