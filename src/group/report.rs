//! A group's status, as metrics and as text.

use std::fmt::Write;

use weirmq_access::metrics::{Kind, Page, labels};
use weirmq_cluster::{MemberStatus, Role, Status};

pub fn write_metrics(status: &Status, page: &mut Page) {
    page.gauge("group_term", "It rises with each election.", status.term);
    let mut family = |name, help, value: fn(&MemberStatus) -> u64| {
        page.family(name, Kind::Gauge, help);
        for member in &status.members {
            let role = if member.role == Role::Learner { "learner" } else { "voter" };
            page.sample(
                name,
                &labels(&[("member", &member.address), ("role", role)]),
                value(member),
            );
        }
    };
    family("group_member_up", "1 if the leader hears from it.", |it| {
        (it.reachable == Some(true)).into()
    });
    family("group_member_lag_entries", "Committed entries that it has not synced.", |it| {
        it.lag.unwrap_or(0)
    });
}

pub fn describe(status: &Status) -> String {
    let Status { group, term, log_end, members, .. } = status;
    let end = log_end.map_or("is empty".into(), |(term, index)| format!("ends at {term}.{index}"));
    let mut text = format!("Group {group}, term {term}; the log {end}\n\n");
    let width = members.iter().map(|member| member.address.len()).fold("ADDRESS".len(), usize::max);
    let mut line = |address: &str, id: &str, role: &str, state: &str| {
        _ = writeln!(
            text,
            "{}",
            format!("{address:width$}  {id:12}  {role:8}  {state}").trim_end()
        );
    };
    line("ADDRESS", "ID", "ROLE", "STATE");
    for member in members {
        let state = match (member.reachable, member.lag) {
            (None, _) => String::new(),
            (Some(false), _) => "unreachable".into(),
            (_, Some(lag @ 1..)) => format!("{lag} entries behind"),
            _ => "up to date".into(),
        };
        let role = format!("{:?}", member.role).to_lowercase();
        line(&member.address.escape_debug().to_string(), &member.id.to_string(), &role, &state);
    }
    text
}
