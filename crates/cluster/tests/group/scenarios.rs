//! One promise each.

use std::sync::Arc;
use std::time::Duration;

use weirmq_cluster::{Error, Order, Role};
use weirmq_engine::{Broker, Engine, Lifetime, Now, Runs};
use weirmq_store::disk::{Disk, SimDisk};

use crate::net::{Host, address};
use crate::world::{LEASE, World, settings};

fn trouble(world: &World, host: Host) -> String {
    world.report(host).and_then(|report| report.trouble).unwrap_or_default()
}

fn isolate(world: &World, host: Host) {
    world.net.0.lock().cut.extend((0..5).flat_map(|other| [(host, other), (other, host)]));
}

fn ended(world: &mut World, host: Host) -> Error {
    world.until("the node to end", |world| world.machines[host].outcome.is_some());
    world.machines[host].outcome.take().unwrap().unwrap_err()
}

/// Gives a disk what a single node would leave on it.
fn run_alone(disk: &SimDisk) {
    let now = Now { wall: Duration::from_secs(1_800_000_000), steady: Duration::ZERO };
    let (mut engine, mut store) = Engine::open(Arc::new(disk.clone()), settings(), now).unwrap();
    let topic = engine.create_topic("earlier", Lifetime::Durable, now);
    engine.append(topic, &mut Runs::from_iter(["tea"]), Duration::ZERO, Default::default(), now);
    let entry = engine.next_entry().unwrap();
    store.journal.append(|out| entry.encode(out)).unwrap();
}

fn copy(disk: &SimDisk) -> SimDisk {
    let copy = SimDisk::new(0);
    for (name, bytes) in disk.files() {
        copy.open(&name, weirmq_store::disk::Access::Create).unwrap();
        copy.tamper(&name, |content| *content = bytes);
    }
    copy.sync_names().unwrap();
    copy
}

/// The depth of each topic that a member's directory has once it is detached.
fn detached(world: &mut World, host: Host) -> Vec<(String, u64)> {
    let disk = Arc::new(world.machines[host].disk.clone());
    world.outside.block_on(async {
        let refused = Broker::open(disk.clone(), settings()).err().unwrap().to_string();
        assert!(refused.contains("belongs to a replica group"), "{refused}");
        weirmq_cluster::detach(disk.clone(), settings()).await.unwrap();
        let topics =
            Broker::open(disk, settings()).unwrap().0.with(|engine, _| engine.stats(None, None));
        topics.iter().map(|topic| (topic.name.to_string(), topic.depth)).collect()
    })
}

#[test]
fn a_group_forms_only_once_every_peer_is_known_to_be_new() {
    let mut world = World::new(1, 3, 3);
    world.start(0);
    world.start(1);
    world.pass(10 * LEASE);
    assert!(trouble(&world, 0).contains("waiting for node2:4180"), "{}", world.describe());
    world.start(2);
    world.until_whole();
    assert_eq!((0..3).map(|host| world.publish(host, 5)).sum::<usize>(), 15);
    world.check_every_copy();
}

#[test]
fn a_group_of_one_serves_and_can_grow() {
    let mut world = World::group_of(1);
    assert_eq!(world.publish(0, 100), 100);
    world.start(1);
    world.wait(world.order(0, Order::Add(address(1)))).unwrap();
    assert_eq!(world.voters(), [0, 1]);
    world.check_every_copy();
}

#[test]
fn a_single_nodes_data_founds_the_group_and_reaches_the_others() {
    let mut world = World::new(1, 3, 3);
    run_alone(&world.machines[2].disk);
    (0..3).for_each(|host| world.start(host));
    world.until_whole();
    world.cut_power(0);
    assert_eq!(detached(&mut world, 0), [("earlier".into(), 1)]);
}

#[test]
fn a_second_nodes_own_data_is_refused_and_kept() {
    let mut world = World::new(1, 3, 3);
    (0..2).for_each(|host| run_alone(&world.machines[host].disk));
    (0..3).for_each(|host| world.start(host));
    world.until("a refusal", |world| world.machines.iter().any(|it| it.outcome.is_some()));
    assert!(world.machines.iter().any(|it| matches!(it.outcome, Some(Err(Error::OwnData(_))))));

    let mut world = World::group_of(3);
    run_alone(&world.machines[3].disk);
    world.start(3);
    assert!(matches!(ended(&mut world, 3), Error::OwnData(_)));
    let disk = Arc::new(world.machines[3].disk.clone());
    let _runtime = world.outside.enter();
    assert!(
        Broker::open(disk, settings())
            .unwrap()
            .0
            .with(|engine, _| engine.topic("earlier").is_some())
    );
}

#[test]
fn a_directory_of_another_group_or_member_is_refused() {
    let (mut world, mut other) = (World::group_of(3), World::new(2, 3, 3));
    (0..3).for_each(|host| other.start(host));
    other.until_whole();
    world.kill(0);
    world.machines[0].disk = copy(&other.machines[0].disk);
    world.start(0);
    assert!(matches!(ended(&mut world, 0), Error::OtherGroup { .. }));
    world.machines[0].disk = copy(&world.machines[1].disk);
    world.start(0);
    assert!(matches!(ended(&mut world, 0), Error::OtherMember(_)));
    assert_eq!(world.publish(1, 3), 3);
}

#[test]
fn a_minority_confirms_nothing_and_says_why() {
    let mut world = World::group_of(3);
    let leader = world.until_whole();
    isolate(&world, leader);
    assert_eq!(world.publish(leader, 1), 0);
    assert!(trouble(&world, leader).contains("majority"), "{}", world.describe());
    assert_eq!(world.publish((leader + 1) % 3, 1), 1);
}

#[test]
fn a_leader_that_wakes_deposed_delivers_nothing() {
    let mut world = World::group_of(3);
    let leader = world.until_whole();
    let mut stale = world.client(leader);
    stale = world.wait(async move { stale.publish().await.map(|()| stale) }).unwrap();
    world.freeze(leader);
    world.until("another leader", |world| world.leader().is_some());
    let mut fresh = world.client(world.leader().unwrap().0);
    assert_eq!(world.wait(async move { fresh.consume().await }), Some(1));
    isolate(&world, leader);
    let asking = world.outside.spawn(async move { stale.consume().await });
    world.pass(LEASE);
    world.thaw(leader);
    assert_eq!(world.wait(asking).unwrap(), None);
}

#[test]
fn a_wiped_node_comes_back_under_a_new_id_and_never_forms_a_majority_meanwhile() {
    let mut world = World::group_of(3);
    world.publish(0, 200);
    let old = world.report(0).unwrap().id;
    world.kill(1);
    world.wipe(0);
    world.start(0);
    world.pass(20 * LEASE);
    assert!(world.leader().is_none(), "{}", world.describe());
    world.start(1);
    world.until_whole();
    assert_ne!(world.report(0).unwrap().id, old);
    assert_eq!(world.voters(), [0, 1, 2]);
    world.check_every_copy();
}

#[test]
fn the_loss_of_any_one_file_has_the_node_rebuilt() {
    for kind in ["member", "checkpoint", "layout", "journal", "segment"] {
        let mut world = World::group_of(3);
        world.publish(0, 150);
        let old = world.report(2).unwrap().id;
        world.stop(2);
        let disk = world.machines[2].disk.clone();
        disk.files()
            .keys()
            .filter(|name| name.contains(kind))
            .for_each(|name| disk.remove(name).unwrap());
        world.start(2);
        world.until_whole();
        assert_ne!(world.report(2).unwrap().id, old, "{kind}");
        world.check_every_copy();
        assert!(disk.files().keys().all(|name| !name.contains("damaged")), "{kind}");
    }
}

#[test]
fn a_node_restored_from_an_old_backup_is_rebuilt() {
    let mut world = World::group_of(3);
    let follower = (world.until_whole() + 1) % 3;
    let (old, backup) = (world.report(follower).unwrap().id, copy(&world.machines[follower].disk));
    world.publish(follower, 10);
    world.kill(follower);
    world.machines[follower].disk = backup;
    world.start(follower);
    world.until("a new id", |world| {
        world.report(follower).unwrap().id.is_some_and(|id| Some(id) != old)
    });
    world.check_every_copy();
}

#[test]
fn a_node_that_is_far_behind_is_sent_only_the_segments_that_it_lacks() {
    let mut world = World::group_of(3);
    let leader = world.until_whole();
    let (follower, mut rounds) = ((leader + 1) % 3, Vec::new());
    for _ in 0..2 {
        world.stop(follower);
        assert_eq!(world.publish(leader, 300), 300);
        world.start(follower);
        world.until_whole();
        let [theirs, ours] = [leader, follower].map(|host| world.machines[host].disk.files());
        rounds.push(
            ours.into_keys()
                .filter(|name| name.contains("segment") && theirs.contains_key(name))
                .collect::<Vec<_>>(),
        );
    }
    assert!(rounds[0].iter().any(|name| rounds[1].contains(name)), "{rounds:?}");
    world.check_every_copy();
}

#[test]
fn a_rolling_restart_pauses_publishers_for_less_than_an_election() {
    let mut world = World::group_of(3);
    for _ in 0..3 {
        let (leader, began) = (world.until_whole(), world.elapsed);
        world.stop(leader);
        assert_eq!(world.publish((leader + 1) % 3, 1), 1);
        assert!(world.elapsed - began < LEASE, "{:?}", world.elapsed - began);
        world.start(leader);
        world.pass(2 * LEASE);
    }
    world.check_every_copy();
}

#[test]
fn members_are_added_and_removed_while_a_majority_remains() {
    let mut world = World::group_of(3);
    assert!(
        world.wait(world.order(0, Order::Add(address(3)))).unwrap_err().contains("Start it first")
    );
    world.start(3);
    world.until("a learner", |world| world.report(3).unwrap().trouble.is_none());
    let (leader, status) = (world.until_whole(), world.leader().unwrap().1);
    assert_eq!(status.members[3].role, Role::Learner);
    assert_eq!(world.publish(3, 20), 20);
    world.wait(world.order(3, Order::Add(address(3)))).unwrap();
    world.wait(world.order(3, Order::Remove(address(leader)))).unwrap();
    assert!(matches!(ended(&mut world, leader), Error::Removed));
    world.check_every_copy();

    let leader = world.until_whole();
    let others: Vec<_> = world.voters().into_iter().filter(|&host| host != leader).collect();
    world.kill(others[0]);
    world.pass(2 * LEASE);
    let refused = world.wait(world.order(leader, Order::Remove(address(others[1]))));
    assert!(refused.unwrap_err().contains("no majority"));
}

#[test]
fn the_last_node_of_a_lost_group_keeps_what_it_had_synced() {
    let mut world = World::group_of(3);
    let leader = world.until_whole();
    assert_eq!(world.publish(leader, 100), 100);
    world.until_whole();
    (0..3).for_each(|host| world.cut_power(host));
    assert_eq!(detached(&mut world, leader), [("queue".into(), 0), ("stream".into(), 100)]);
    // It can found a new group.
    (0..3).filter(|&host| host != leader).for_each(|host| world.wipe(host));
    (0..3).for_each(|host| world.start(host));
    world.check_every_copy();
}

#[test]
fn a_leader_counts_on_no_longer_a_lease_than_its_voters_give() {
    let mut world = World::group_of(3);
    world.stop(0);
    world.machines[0].lease = 4 * LEASE;
    world.start(0);
    world.until_whole();
    world.pass(4 * LEASE);
    world.wait(world.order(0, Order::Transfer(Some(address(0))))).unwrap();
    world.until("it leads", |world| world.leader().is_some_and(|(host, _)| host == 0));
    isolate(&world, 0);
    world.pass(LEASE);
    assert!(!trouble(&world, 0).is_empty());
}

#[test]
fn a_group_whose_followers_cannot_write_says_so_and_can_be_stopped() {
    let mut world = World::group_of(3);
    let leader = world.until_whole();
    let set_room = |world: &World, bytes| {
        (1..3).for_each(|step| world.machines[(leader + step) % 3].disk.set_capacity(bytes));
    };
    set_room(&world, 0);
    assert!(world.publish(leader, 1000) < 1000);
    world.until("the reason", |world| trouble(world, leader).contains("majority to sync"));
    world.stop(leader);
    set_room(&world, 1 << 40);
    world.start(leader);
    world.check_every_copy();
}

#[test]
fn a_follower_that_is_short_of_room_catches_up_once_it_has_some() {
    let mut world = World::group_of(3);
    let leader = world.until_whole();
    let follower = (leader + 1) % 3;
    world.stop(follower);
    world.publish(leader, 150);
    world.start(follower);
    world.until("it is a member", |world| world.report(follower).unwrap().status.is_some());
    // So it is full at every step of the transfer in turn.
    let disk = world.machines[follower].disk.clone();
    let mut room = disk.used();
    world.until("it has caught up", |world| {
        room += 128;
        disk.set_capacity(room);
        assert!(world.machines[follower].outcome.is_none(), "{}", world.describe());
        world.is_whole()
    });
    disk.set_capacity(1 << 40);
    world.check_every_copy();
}

#[test]
fn a_survivor_shows_how_much_it_has_after_a_restart_and_detaches_though_damaged() {
    let mut world = World::group_of(3);
    let leader = world.until_whole();
    world.publish(leader, 150);
    world.pass(LEASE);
    let log_end = |world: &World| world.report(leader).and_then(|report| report.status?.log_end);
    let before = log_end(&world);
    (0..3).for_each(|host| world.cut_power(host));
    world.start(leader);
    world.until("it has the same", |world| log_end(world) == before);
    world.kill(leader);
    let disk = world.machines[leader].disk.clone();
    for name in disk.files().keys().filter(|name| name.contains("segment")) {
        disk.tamper(name, |bytes| bytes[40] ^= 1);
    }
    world.outside.block_on(weirmq_cluster::detach(Arc::new(disk), settings())).unwrap();
}

#[test]
fn journal_is_kept_only_while_a_member_lacks_it() {
    let mut world = World::group_of(3);
    let leader = world.until_whole();
    let (follower, absent) = ((leader + 1) % 3, (leader + 2) % 3);
    let journal_files = |world: &World, host: Host| {
        world.machines[host].disk.files().keys().filter(|name| name.contains("journal")).count()
    };
    world.stop(absent);
    world.publish(leader, 100);
    world.pass(Duration::from_secs(10));
    assert!(journal_files(&world, leader) > 10 && journal_files(&world, follower) > 10);
    world.start(absent);
    world.until("it is let go", |world| (0..3).all(|host| journal_files(world, host) <= 2));
}

#[test]
#[should_panic(expected = "confirmed and never delivered")]
fn the_history_shows_it_when_messages_are_lost() {
    let mut world = World::group_of(3);
    let backups = [0, 1, 2].map(|host| copy(&world.machines[host].disk));
    world.publish(0, 5);
    (0..3).for_each(|host| world.kill(host));
    for (host, backup) in backups.into_iter().enumerate() {
        world.machines[host].disk = backup;
        world.start(host);
    }
    world.check_every_copy();
}

#[test]
fn what_one_leader_cannot_read_the_next_delivers_at_once() {
    let mut world = World::group_of(3);
    let leader = world.until_whole();
    world.publish(leader, 150);
    let disk = world.machines[leader].disk.clone();
    for name in disk.files().keys().filter(|name| name.contains("segment")) {
        disk.tamper(name, |bytes| bytes[40] ^= 1);
    }
    let (old, mut client) = (world.report(leader).unwrap().id, world.client(leader));
    world.wait(async move { client.consume().await });
    world.until("a new id", |world| {
        world.report(leader).unwrap().id.is_some_and(|id| Some(id) != old)
    });
    world.check_every_copy();
}
