//! A change to a topic or channel, made on every lookupd and node that it concerns.

use bytes::Bytes;
use hyper::StatusCode;

use super::{Cluster, Failure, Peer, Round, Unanswered};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action<'a> {
    Create,
    Pause,
    Unpause,
    Empty,
    Delete,
    /// Hides this node from the topic's consumers, and deletes the topic there.
    Tombstone(&'a str),
}

#[derive(Clone, Copy)]
pub struct Change<'a> {
    pub action: Action<'a>,
    pub topic: &'a str,
    pub channel: Option<&'a str>,
}

impl Change<'_> {
    /// As NSQ's paths have them.
    pub fn verb_and_noun(&self) -> (&'static str, &'static str) {
        let verb = match self.action {
            Action::Create => "create",
            Action::Pause => "pause",
            Action::Unpause => "unpause",
            Action::Empty => "empty",
            Action::Delete => "delete",
            Action::Tombstone(_) => "tombstone",
        };
        (verb, if self.channel.is_some() { "channel" } else { "topic" })
    }

    /// Returns how many of `peers` did it. One that has no such topic or channel is no failure.
    async fn make(&self, round: &mut Round<'_>, peers: &[Peer]) -> Result<usize, Unanswered> {
        let ((verb, noun), caller) = (self.verb_and_noun(), round.caller);
        let mut query = vec![("topic", self.topic)];
        query.extend(self.channel.map(|channel| ("channel", channel)));
        if let Action::Tombstone(node) = self.action {
            query.push(("node", node));
        }
        let path = format!("/{noun}/{verb}");
        let make = async |peer: &Peer| match peer.post(caller, &path, &query, Bytes::new()).await {
            Err(Failure { status: Some(StatusCode::NOT_FOUND), .. }) => Ok(0),
            outcome => outcome.map(|()| 1),
        };
        Ok(round.all(peers.iter().map(make).collect::<Vec<_>>()).await?.into_iter().sum())
    }
}

impl Cluster {
    /// `false` if there is no such topic, channel or node anywhere.
    pub async fn change(
        &self,
        round: &mut Round<'_>,
        change: Change<'_>,
    ) -> Result<bool, Unanswered> {
        let (lookupds, mut nodes) =
            (self.lookupds(), self.nodes_with(round, Some(change.topic)).await?);
        if let Action::Tombstone(name) = change.action {
            nodes.retain(|node| node.is_called(name));
        }
        let nodes: Vec<_> = nodes.into_iter().map(|node| node.peer).collect();
        // Lookupds come first, or a node would take from them again what it has just deleted.
        let done = match change.action {
            Action::Create => {
                change.make(round, &lookupds).await?;
                if change.channel.is_some() {
                    Change { channel: None, ..change }.make(round, &nodes).await?;
                }
                change.make(round, &nodes).await?;
                return Ok(true);
            }
            Action::Delete => {
                let topic = change.channel.map(|_| change.topic);
                let name = change.channel.unwrap_or(change.topic);
                let is_known = self.known(round, topic).await?.contains(name);
                change.make(round, &lookupds).await?;
                usize::from(is_known) + change.make(round, &nodes).await?
            }
            Action::Tombstone(_) => {
                if !nodes.is_empty() {
                    change.make(round, &lookupds).await?;
                }
                Change { action: Action::Delete, ..change }.make(round, &nodes).await?
            }
            Action::Pause | Action::Unpause | Action::Empty => change.make(round, &nodes).await?,
        };
        Ok(done > 0)
    }
}
