//! A member's committed data directory, which every release must open. Until format 1 is released,
//! `WEIR_WRITE_FIXTURES=1 cargo test -p weirmq-cluster fixture` writes it again.

use std::path::Path;
use std::sync::{Arc, Once};
use std::time::Duration;

use weirmq_engine::{Broker, Check, Findings, Now};
use weirmq_store::disk::SimDisk;
use weirmq_store::{Error, Remains, Survey};

use crate::world::{LEASE, World, settings};

const NOW: Now = Now { wall: Duration::from_secs(1_800_000_000), steady: Duration::ZERO };

/// The only voter of its group, with a learner.
fn write() -> SimDisk {
    let mut world = World::group_of(1);
    assert_eq!(world.publish(0, 40), 40);
    world.pass(Duration::from_secs(7));
    world.stop(0);
    world.start(0);
    world.start(1);
    world.until_whole();
    assert_eq!(world.publish(0, 2), 2);
    world.pass(LEASE);
    world.kill(0);
    world.machines[0].disk.clone()
}

fn fixture() -> SimDisk {
    static WRITTEN: Once = Once::new();
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/format-1");
    if std::env::var_os("WEIR_WRITE_FIXTURES").is_some() {
        WRITTEN.call_once(|| write().save(&dir).unwrap());
    }
    SimDisk::load(&dir).unwrap()
}

fn check(disk: &SimDisk) -> Findings {
    Check::of(Arc::new(disk.clone()), NOW, &mut |_, _| {}).unwrap().findings
}

#[test]
fn it_has_every_kind_of_entry() {
    let mut progress = |_, _| {};
    let begun = Survey::begin(Arc::new(fixture()), &mut progress, |_| Some(()), |()| Vec::new());
    let (mut survey, mut seen) = (begun.unwrap().0, [false; 3]);
    let replayed = survey.replay(|_, remains| {
        let Remains::Whole(entry) = remains else { return None };
        seen[if entry[0] > 0 { 0 } else { entry.len().min(2) }] = true;
        Some(())
    });
    replayed.unwrap();
    assert_eq!(seen, [true; 3], "records, a leader's first entry and a roster");
    assert!(!survey.segments.is_empty());
}

#[test]
fn it_starts_as_a_member_and_holds_its_messages() {
    let found = check(&fixture());
    assert!(found.damage.is_empty() && found.is_in_group && found.messages == 84, "{found:?}");
    let mut world = World::new(1, 2, 1);
    world.machines[0].disk = fixture();
    world.start(0);
    world.until("it leads", |world| world.leader().is_some());
    assert_eq!(world.leader().unwrap().1.members.len(), 2);
    let depths: Vec<_> = world.outside.block_on(async {
        let disk = Arc::new(fixture());
        weirmq_cluster::detach(disk.clone(), settings()).await.unwrap();
        let topics = Broker::open(disk, settings()).unwrap().0.with(|engine, _| engine.survey());
        let depth = |t: &weirmq_engine::TopicStats| {
            t.depth + t.channels.iter().map(|c| c.depth).sum::<u64>()
        };
        topics.iter().map(depth).collect()
    });
    assert_eq!(depths, [42, 42]);
}

#[test]
fn damage_to_any_of_its_files_is_found_and_not_repaired() {
    for name in fixture().files().into_keys() {
        let disk = fixture();
        disk.tamper(&name, |bytes| bytes.truncate(bytes.len() / 2));
        let (before, mut progress) = (disk.files(), |_, _| {});
        let check = Check::of(Arc::new(disk.clone()), NOW, &mut progress).unwrap();
        assert!(check.findings.damage.iter().any(|it| it.summary().contains(&name)), "{name}");
        assert!(
            matches!(check.repair(settings().sizes), Err(Error::RepairInGroup { .. })),
            "{name}"
        );
        assert!(disk.files() == before);
    }
}
