//! What a check has found, in words.

use std::ops::Range;
use std::path::Path;

use bytesize::ByteSize;
use weirmq_engine::{Findings, Loss, ROOT, STORES, StandIn};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Checked,
    Repaired,
}

/// Names are quoted, so that a terminal obeys nothing in them.
pub fn report(path: &Path, found: &Findings, stage: Stage) -> String {
    let (path, mut lines) = (path.display(), Vec::new());
    let mut section = |title: &str, items: Vec<String>| {
        lines.extend((!items.is_empty()).then(|| format!("{title}:")));
        lines.extend(items.into_iter().map(|item| format!("  {item}")));
    };
    section("Damage", found.damage.iter().map(|damage| damage.summary()).collect());
    let (gone, made) = match stage {
        Stage::Repaired => ("Gone", "Made again, with default settings"),
        Stage::Checked if found.is_in_group => ("Unreadable on this member", "Of unknown origin"),
        Stage::Checked => ("A repair would lose", "It would make again, with default settings"),
    };
    if !found.damage.is_empty() {
        let mut losses: Vec<_> = found.losses.iter().map(loss).chain(doubts(found)).collect();
        losses.extend(losses.is_empty().then(|| "nothing".into()));
        section(gone, losses);
    }
    section(made, found.stand_ins.iter().map(stand_in).collect());
    if found.is_torn {
        lines.push(
            "The journal ends in a write that a crash interrupted, which is left out.".into(),
        );
    }
    let totals =
        format!("{} in {}", count(found.messages, "message"), count(found.topics, "topic"));
    lines.push(match stage {
        Stage::Repaired => format!("{path} is repaired, and has {totals}."),
        Stage::Checked if !found.damage.is_empty() => format!("Readable: {totals}."),
        Stage::Checked => format!("{path} is whole: {} verified, {totals}.", ByteSize(found.bytes)),
    });
    lines.join("\n") + "\n"
}

pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn topic(namespace: &str, name: &str) -> String {
    match namespace {
        ROOT => format!("topic {name:?}"),
        STORES => format!("store {name:?}"),
        _ => format!("topic {name:?} in {namespace:?}"),
    }
}

fn loss(loss: &Loss) -> String {
    let span = |Range { start, end }: &Range<u64>| match end - start {
        1 => start.to_string(),
        _ => format!("{start}-{}", end - 1),
    };
    let offsets: Vec<_> = loss.offsets.iter().map(span).collect();
    let channels: Vec<_> = loss.channels.iter().map(|name| format!("{name:?}")).collect();
    format!(
        "{}: {}, at offset{} {}{}{}",
        topic(&loss.namespace, &loss.topic),
        count(loss.count(), "message"),
        if loss.count() == 1 { "" } else { "s" },
        offsets.join(", "),
        if channels.is_empty() { "" } else { "; unfinished on " },
        channels.join(", "),
    )
}

/// What is gone and cannot be listed.
fn doubts(found: &Findings) -> Vec<String> {
    if found.is_state_lost {
        return [
            "the checkpoint and its mirror: so users, policies, exchanges, bindings, delays, and \
             topics and channels that had no stored messages",
            "WITH NO USERS, A NODE ASKS NOBODY TO LOG IN; create them again before you expose it",
            "what each channel had finished: stored messages are delivered again",
            "perhaps messages, in whatever else is damaged: nothing is left to tell which",
        ]
        .map(String::from)
        .into();
    }
    let entries = (found.lost_entries > 0).then(|| {
        format!(
            "whatever else was in {} of the journal: messages that were finished there come again, \
             and any change there to topics, policies, bindings or users is undone",
            count(found.lost_entries, "write")
        )
    });
    let end = "perhaps the last messages of any topic, and topics made with them, if nothing \
               readable tells of them";
    entries.into_iter().chain(found.may_lack_more.then(|| end.into())).collect()
}

fn stand_in(made: &StandIn) -> String {
    let channel = made.channel.as_ref().map(|name| format!("channel {name:?} of "));
    let name = if made.has_old_name { "is from damaged bytes" } else { "is lost" };
    format!(
        "{}{}, whose name {name}",
        channel.unwrap_or_default(),
        topic(&made.namespace, &made.topic)
    )
}
