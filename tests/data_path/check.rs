use std::fs;
use std::path::Path;

use crate::support::{Running, Weir, start};
use crate::{names, spoil};

fn check(dir: &Path, flags: &str) -> Running {
    start(format!("weir check --data-path {} {flags}", dir.display()).trim())
}

fn with_orders(weir: Weir) -> Weir {
    weir.must("/topic/create?topic=orders");
    weir.must("/channel/create?topic=orders&channel=billing");
    ["green tea", "brown rice", "olive oil"].iter().for_each(|body| weir.publish("orders", body));
    weir
}

#[test]
fn a_whole_directory_passes_and_a_repair_leaves_it_alone() {
    let mut weir = with_orders(Weir::start());
    let dir = weir.data_path();
    check(&dir, "").fails_with("is in use");
    weir.kill();
    let before = names(&dir);
    for flags in ["", "--repair"] {
        let said = check(&dir, flags).succeeds();
        assert!(said.contains("is whole") && said.contains("3 messages in 1 topic."), "{said}");
    }
    assert_eq!(names(&dir), before);
}

#[test]
fn a_path_with_no_data_is_refused_and_gets_none() {
    let scratch = tempfile::tempdir().unwrap();
    check(&scratch.path().join("typo"), "--repair").fails_with("is not a directory");
    check(scratch.path(), "--repair").fails_with("holds no data of Weir's");
    assert!(names(scratch.path()).is_empty());
}

#[test]
fn a_damaged_node_stops_and_is_repaired_with_a_copy_kept() {
    let mut weir = with_orders(Weir::start());
    weir.terminate();
    let dir = weir.data_path();
    let journal = spoil(&dir, "journal", "brown rice");
    let damaged = fs::read(&journal).unwrap();
    assert!(weir.try_restart().is_err());
    assert!(weir.log().contains("weir check --repair") && weir.log().contains("backup"));

    let loss = r#"topic "orders": 1 message, at offset 1; unfinished on "billing""#;
    let mut checking = check(&dir, "");
    checking.fails_with("--repair");
    let said = checking.read("stdout");
    assert!(said.contains(loss) && said.contains("weir.journal.000001 is damaged at"), "{said}");

    assert!(check(&dir, "--repair").succeeds().contains(loss));
    check(&dir, "").succeeds();
    weir.restart();
    assert_eq!(weir.subscribe("orders", "billing", 9).consume(2), ["green tea", "olive oil"]);

    let copy = dir.join("weir.before-repair.1");
    assert!(fs::read(copy.join("weir.journal.000001")).unwrap() == damaged);
    assert!(fs::read_to_string(copy.join("report.txt")).unwrap().contains(loss));
    assert!(check(&copy, "").exits_with(1).read("stdout").contains(loss));
}

#[test]
fn a_lost_checkpoint_costs_nothing_and_with_its_mirror_no_message() {
    let mut weir = with_orders(Weir::start());
    weir.api("POST backup", "");
    weir.publish("orders", "sea salt");
    let dir = weir.data_path();
    for (files, words) in [
        (&["weir.checkpoint"][..], "Gone:\n  nothing\n"),
        (&["weir.checkpoint", "weir.checkpoint.mirror"], "A NODE ASKS NOBODY TO LOG IN"),
    ] {
        weir.terminate();
        files.iter().for_each(|name| fs::remove_file(dir.join(name)).unwrap());
        assert!(weir.try_restart().is_err());
        let said = check(&dir, "--repair").succeeds();
        assert!(said.contains(words), "{said}");
        weir.restart();
        assert_eq!(weir.owed("orders", "billing"), Some(4));
    }
    assert!(dir.join("weir.before-repair.2").is_dir());
}
