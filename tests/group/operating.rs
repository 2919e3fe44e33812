//! Forming and changing a group, and what is refused.

use std::fs;
use std::process::Output;

use crate::group::Group;
use crate::support::{start, wait_until};

#[track_caller]
fn succeeds(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn fails_with(output: Output, words: &str) {
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && said.contains(words), "{said}");
}

#[test]
fn a_single_node_becomes_a_group_and_a_member_a_single_node() {
    let mut group = Group::stopped(&[]);
    let is_up = |group: &Group, node| std::net::TcpStream::connect(group.at(node, 4151)).is_ok();
    group.start_with(1, &[]);
    wait_until("it listens", || is_up(&group, 1));
    assert_eq!(group.post(1, "/pub?topic=jobs", "alone").body, "OK");
    group.kill(1);
    let mut group = group.started();
    assert_eq!(group.post(2, "/pub?topic=jobs", "together").body, "OK");
    wait_until("all have it", || {
        group.status(0)["members"].as_array().is_some_and(|all| all.iter().all(|it| it["lag"] == 0))
    });
    (0..3).for_each(|node| group.kill(node));

    group.start_with(0, &[]);
    group.fails_with(0, "belongs to a replica group");
    let detach = format!("weir cluster detach --data-path {}", group.data_path(0).display());
    start(&detach).succeeds();
    start(&detach).fails_with("is not a member of a replica group");
    group.start_with(0, &[]);
    wait_until("it listens", || is_up(&group, 0));
    assert_eq!(group.connect(0).subscribe("jobs", "work", 2).consume(2), ["alone", "together"]);
}

#[test]
fn nodes_are_added_removed_and_given_the_leadership() {
    let mut group = Group::start();
    let spare = group.hosts[3].clone();
    fails_with(group.cluster(0, &["add", &spare]), "Start it first");
    fails_with(group.cluster(0, &["remove", &spare]), "is not a member");
    group.start_node(3);
    group.until_whole();
    assert!(succeeds(group.cluster(3, &["status"])).contains("learner"));
    fails_with(group.cluster(0, &["transfer", &spare]), "is a learner");
    succeeds(group.cluster(0, &["add", &spare]));
    succeeds(group.cluster(0, &["transfer", &spare]));
    assert_eq!(group.until_whole(), 3);
    succeeds(group.cluster(1, &["remove", &spare]));
    group.fails_with(3, "has been removed from its group");
    let leader = group.until_whole();
    succeeds(group.cluster(2, &["transfer"]));
    assert_ne!(group.until_whole(), leader);
}

#[test]
fn peers_need_the_groups_secret_which_can_be_changed_a_node_at_a_time() {
    let mut group = Group::stopped(&[]).with_secret().started();
    assert_eq!(group.post(0, "/pub?topic=jobs", "tea").body, "OK");
    let (path, host) = (group.scratch.path().join("secret"), group.hosts[0].clone());
    let (old, new) = (fs::read_to_string(&path).unwrap(), "n".repeat(32));
    start(&format!("weir cluster status --peer {host}")).fails_with("secret");
    fs::write(&path, &new).unwrap();
    fails_with(group.cluster(0, &["status"]), "secret");
    group.start_node(3);
    wait_until("the stranger says so", || {
        group.log(3).contains("did not show this group's secret")
    });
    group.kill(3);

    // As Windows saves it.
    fs::write(&path, format!("\u{feff}{old}\r\n\r\n{new} \r\n")).unwrap();
    for node in 0..3 {
        group.stop(node);
        group.start_node(node);
    }
    fs::write(&path, format!("{new}\n{old}")).unwrap();
    group.start_node(0);
    group.until_whole();
    assert_eq!(group.connect(0).subscribe("jobs", "work", 1).consume(1), ["tea"]);
}

#[test]
fn flags_that_would_be_unsafe_are_refused() {
    let mut group = Group::stopped(&[]);
    let (own, short) = (group.hosts[0].clone(), group.scratch.path().join("short"));
    fs::write(&short, "hunter2").unwrap();
    for (flags, words) in [
        (&["--peers", &own, "--peer-address", ":4180"][..], "--peer-secret-file"),
        (
            &["--peers", &own, "--admin-user", "ann:long-enough-secret"],
            "would bypass authentication",
        ),
        (&["--peers", &own, "--peer-secret-file", short.to_str().unwrap()], "32 characters"),
        (&["--peers", &own, "--durability", "write"], "--durability write"),
        (&["--peer-address", &format!("{own}:1")], "needs --peers"),
    ] {
        group.start_with(0, flags);
        group.fails_with(0, words);
    }
    assert!(!group.log(0).contains("hunter2"));
    start("nsqd --peers 127.0.0.1").fails_with("use weir serve");
}
