//! Replica groups: openraft over the journal. `docs/cluster.md` is the manual.
//!
//! Every member applies the committed log to a [`Replica`](weirmq_engine::Replica). The leader also
//! holds a [`Tenure`], in which it serves clients; the others relay their clients to it. This crate
//! knows no client protocol.

mod detach;
mod error;
mod fence;
mod formation;
mod gate;
mod handover;
mod log;
mod machine;
mod member;
mod node;
mod orders;
mod peer;
mod proposer;
mod raft;
mod status;
mod steward;
mod storage;
mod stored;
mod tenure;

pub use detach::detach;
pub use error::Error;
pub use gate::Refused;
pub use node::{Config, Node};
pub use orders::{Operator, Order};
pub use peer::{Secret, Tcp, Transport};
pub use status::{Id, MemberStatus, Report, Role, Status};
pub use tenure::{Service, Tenure};
