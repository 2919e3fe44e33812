//! A backup is one moment of a node that goes on working.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use weirmq_engine::{BackupError, Broker, Engine, Lifetime, Runs};
use weirmq_store::disk::SimDisk;

use crate::node::{Node, START, settings};
use crate::salvage::check;

fn body(number: usize) -> String {
    format!("{number:03000}")
}

async fn with_backlog(count: usize) -> (SimDisk, Broker) {
    let disk = SimDisk::new(1);
    let (broker, driver) = Broker::open(Arc::new(disk.clone()), settings()).unwrap();
    tokio::spawn(driver.run(std::future::pending()));
    for number in 0..count {
        let orders = |engine: &mut Engine, _: &_, now| {
            Some(engine.create_topic("orders", Lifetime::Durable, now))
        };
        broker.publish_to(orders, Runs::from_iter([body(number)]), Duration::ZERO).await.unwrap();
    }
    (disk, broker)
}

async fn delete_everything(broker: &Broker) {
    broker.change(|engine, _| engine.delete_topic(engine.topic("orders").unwrap())).await;
    sleep(Duration::from_secs(10)).await;
}

fn has_segments(disk: &SimDisk) -> bool {
    disk.files().keys().any(|name| name.contains("segment"))
}

#[tokio::test(start_paused = true)]
async fn it_has_all_that_was_confirmed_whatever_happens_while_it_is_read() {
    let (disk, broker) = with_backlog(50).await;
    let (id, files) = broker.begin_backup().await.unwrap();
    let mut copied = Vec::new();
    delete_everything(&broker).await;
    for (file, (name, len)) in files.into_iter().enumerate() {
        let part = SimDisk::with_files(copied.clone());
        assert!(
            file == 0 || Node::open(part, settings(), START).is_err(),
            "it opens without {name}"
        );
        // Reading keeps it alive.
        sleep(Duration::from_secs(40)).await;
        copied.push((name, broker.backup_piece(id, file, 0).await.unwrap().to_vec()));
        assert!(matches!(broker.backup_piece(id, file, len).await, Err(BackupError::NoSuchPiece)));
    }
    broker.end_backup(id);
    sleep(Duration::from_secs(3)).await;
    assert!(!has_segments(&disk));

    let copy = SimDisk::with_files(copied);
    assert!(check(&copy).unwrap().damage.is_empty());
    let mut node = Node::open(copy, settings(), START).unwrap();
    node.publish("orders", [body(50)]);
    node.cut_power_and_restart();
    assert!(node.drain("orders", "billing").into_iter().map(|m| m.body).eq((0..=50).map(body)));
}

#[tokio::test(start_paused = true)]
async fn those_that_are_abandoned_end_and_give_their_disk_back() {
    let (disk, broker) = with_backlog(5).await;
    let mut ids = Vec::new();
    for _ in 0..4 {
        ids.push(broker.begin_backup().await.unwrap().0);
    }
    assert!(matches!(broker.begin_backup().await, Err(BackupError::TooMany)));
    delete_everything(&broker).await;
    assert!(has_segments(&disk));
    sleep(Duration::from_secs(60)).await;
    assert!(!has_segments(&disk));
    assert!(matches!(broker.backup_piece(ids[0], 0, 0).await, Err(BackupError::Ended)));
    assert!(broker.begin_backup().await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn an_old_checkpoint_is_not_passed_off_when_there_is_no_room_for_a_new_one() {
    let (disk, broker) = with_backlog(2).await;
    sleep(Duration::from_secs(1)).await;
    disk.set_capacity(disk.used());
    assert!(matches!(broker.begin_backup().await, Err(BackupError::NoRoom)));
}
