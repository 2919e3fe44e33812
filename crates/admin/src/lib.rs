//! The admin port: the API that [docs/http-api.md] describes, and the pages.
//!
//! [docs/http-api.md]: ../../../docs/http-api.md

mod api;
mod cluster;
mod node;
mod nsqadmin;
mod pages;
mod server;
mod session;
mod site;
mod watch;

pub use node::{Declared, FrontEnds, GroupStatus, Listed, Node, NsqNode, NsqReply};
pub use nsqadmin::{ClusterError, ClusterOptions, ClusterServer, LogLevel};
pub use server::{Options, Server};
