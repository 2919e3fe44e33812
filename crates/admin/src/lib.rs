//! The admin port: the API that [docs/http-api.md] describes, and the pages.
//!
//! [docs/http-api.md]: ../../../docs/http-api.md

mod api;
mod node;
mod pages;
mod server;

pub use node::{Declared, FrontEnds, Node};
pub use server::{Options, Server};
