//! Checking and backing up a member.

use std::fs;

use crate::group::Group;
use crate::support::{Weir, start};

#[test]
fn a_backup_through_a_follower_restores_as_a_single_node() {
    let mut group = Group::start();
    let follower = (group.until_whole() + 1) % 3;
    for body in ["tea", "rice"] {
        assert_eq!(group.post(follower, "/pub?topic=jobs", body).body, "OK");
    }
    let restored = Weir::stopped("weir", &[]);
    fs::remove_dir(restored.data_path()).unwrap();
    let (target, address) = (restored.data_path(), group.at(follower, 4171));
    start(&format!("weir backup {} --address {address}", target.display())).succeeds();
    assert!(!target.join("weir.member").exists());
    assert_eq!(restored.started().subscribe("jobs", "work", 2).consume(2), ["tea", "rice"]);

    group.stop(follower);
    let check = format!("weir check --data-path {}", group.data_path(follower).display());
    assert!(start(&check).succeeds().contains("is whole"));
    fs::write(group.data_path(follower).join("weir.layout"), "").unwrap();
    start(&check).fails_with("its group rebuilds it");
    start(&format!("{check} --repair")).fails_with("weir cluster detach");
    assert!(!group.data_path(follower).join("weir.before-repair.1").exists());
}
