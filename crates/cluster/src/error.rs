use std::io;

use tokio::sync::mpsc;

use crate::Id;

/// Why a node has stopped.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] weirmq_store::Error),
    /// What the node has stored cannot be trusted. It goes on, to be rebuilt from the others.
    #[error("{0}")]
    Damaged(String),
    #[error(
        "this data directory belongs to group {own}, but the peers are in group {theirs}; check \
         --data-path and --peers"
    )]
    OtherGroup { own: Id, theirs: Id },
    #[error(
        "this data directory belongs to the member at {0}; start it at that address, or start \
         with an empty directory"
    )]
    OtherMember(String),
    #[error(
        "this data directory has a single node's data, and {0}. A group can start from one such \
         directory only; start with an empty one"
    )]
    OwnData(String),
    #[error("this node has been removed from its group; to join again, empty its data directory")]
    Removed,
    #[error("{0} is not a member of a replica group")]
    NotMember(String),
    #[error("replication has failed: {0}")]
    Raft(String),
    #[error(transparent)]
    Service(Box<dyn std::error::Error + Send + Sync>),
}

impl Error {
    pub(crate) fn raft(cause: impl ToString) -> Self {
        Self::Raft(cause.to_string())
    }

    pub(crate) fn is_damage(&self) -> bool {
        match self {
            Self::Store(error) => error.is_damage(),
            other => matches!(other, Self::Damaged(_)),
        }
    }
}

/// How any task ends the member that it works for. Openraft passes on only an error's text.
#[derive(Clone)]
pub(crate) struct Faults(mpsc::Sender<Error>);

impl Faults {
    /// Only the first fault is kept.
    pub fn channel() -> (Self, mpsc::Receiver<Error>) {
        let (sender, receiver) = mpsc::channel(1);
        (Self(sender), receiver)
    }

    pub fn raise(&self, error: impl Into<Error>) -> io::Error {
        let error = error.into();
        let told = io::Error::other(error.to_string());
        _ = self.0.try_send(error);
        told
    }
}
