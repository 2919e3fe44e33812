//! What one lookupd has yet to be told. A name that comes and goes meanwhile leaves nothing, so
//! the backlog is bounded by the names that exist, however slow the lookupd.

use std::collections::BTreeSet;

use weirmq_engine::Name;

#[derive(Default)]
pub(super) struct Backlog {
    deleted: BTreeSet<Name>,
    created: BTreeSet<Name>,
}

impl Backlog {
    pub fn note(&mut self, name: &Name, exists: bool) {
        if exists {
            self.created.insert(name.clone());
        } else if !self.created.remove(name) {
            self.deleted.insert(name.clone());
        }
    }

    /// The next command. Deletions go first, a channel's before its topic's. A name that was made
    /// again gets both commands: the lookupd may have dropped it, or hold a tombstone for it.
    pub fn pop(&mut self) -> Option<(&'static str, Name)> {
        let deleted = self.deleted.pop_last().map(|name| ("UNREGISTER", name));
        deleted.or_else(|| Some(("REGISTER", self.created.pop_first()?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each change is a sign and a channel of one topic, or the sign alone for the topic.
    fn commands(changes: &[&str]) -> Vec<String> {
        let mut backlog = Backlog::default();
        for (sign, channel) in changes.iter().map(|change| change.split_at(1)) {
            let channel = (!channel.is_empty()).then(|| channel.into());
            backlog.note(&Name { topic: "t".into(), channel }, sign == "+");
        }
        let commands = std::iter::from_fn(|| backlog.pop());
        commands
            .map(|(verb, name)| format!("{verb} {}", name.channel.unwrap_or(name.topic)))
            .collect()
    }

    #[test]
    fn a_name_that_came_and_went_is_not_mentioned() {
        assert_eq!(commands(&["+", "+a", "-a", "+b"]), ["REGISTER t", "REGISTER b"]);
    }

    #[test]
    fn a_topic_made_again_is_withdrawn_before_it_is_registered() {
        assert_eq!(
            commands(&["-a", "-", "+", "+a", "-a", "+b"]),
            ["UNREGISTER a", "UNREGISTER t", "REGISTER t", "REGISTER b"]
        );
    }
}
