//! The broker with its own tasks running, on tokio's simulated clock.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;
use weirmq_engine::{
    Broker, ConsumerId, Declined, Deliveries, Engine, LeaseTerms, Lifetime, Refusal, Runs,
    Settlement, Signal,
};
use weirmq_store::disk::SimDisk;
use weirmq_store::{Error, Result};

use crate::node::{Node, START, TIMEOUT, UNIT, settings};

struct Running {
    disk: SimDisk,
    broker: Broker,
    driver: JoinHandle<Result<()>>,
    consumer: ConsumerId,
}

impl Running {
    fn on(disk: SimDisk) -> Self {
        let (broker, driver) = Broker::open(Arc::new(disk.clone()), settings()).unwrap();
        let consumer = broker.with(|engine, now| {
            let topic = engine.create_topic("orders", Lifetime::Durable, now);
            let channel = engine.create_channel(topic, "billing", Lifetime::Durable, now).unwrap();
            let terms =
                LeaseTerms { timeout: TIMEOUT, max_timeout: TIMEOUT, may_rest: true, rank: 0 };
            let consumer = engine.subscribe(channel, terms, &Signal::default()).unwrap();
            engine.set_window(consumer, 50);
            consumer
        });
        Self { disk, broker, driver: tokio::spawn(driver.run(std::future::pending())), consumer }
    }

    async fn publish(&self) -> Result<(), Declined> {
        let orders = |engine: &mut Engine, _: &_, _| engine.topic("orders");
        self.broker.publish_to(orders, Runs::from_iter([[b'x'; 3000]]), Duration::ZERO).await
    }

    /// Finishes whatever can be delivered, and returns how many messages that was.
    async fn drain(&self) -> u64 {
        let mut count = 0;
        loop {
            let mut deliveries = Deliveries::default();
            self.broker
                .with(|engine, now| engine.take(self.consumer, 1, &mut deliveries, now))
                .unwrap();
            if deliveries.is_empty() {
                return count;
            }
            self.broker.prepare(self.consumer, &mut deliveries).await;
            for delivery in deliveries.drain() {
                let ids = delivery.first_id..delivery.first_id + delivery.run.count();
                count += delivery.run.count();
                let finish = Settlement::Finish;
                self.broker
                    .with(|e, now| e.settle(self.consumer, ids, finish, |_| panic!(), now))
                    .unwrap();
            }
        }
    }
}

async fn until(what: &str, mut done: impl AsyncFnMut() -> bool) {
    for _ in 0..600 {
        if done().await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    panic!("gave up waiting until {what}");
}

#[tokio::test(start_paused = true)]
async fn low_disk_refuses_publishes_until_consumers_have_made_room() {
    let disk = SimDisk::new(1);
    disk.set_capacity(40 * UNIT);
    let running = Running::on(disk);
    for _ in 0..3 {
        let mut confirmed = 0;
        while running.publish().await.is_ok() {
            confirmed += 1;
        }
        assert!(confirmed > 200, "only {confirmed} fitted");
        assert!(running.publish().await.unwrap_err().to_string().starts_with("low disk space"));
        assert_eq!(running.drain().await, confirmed);
        until("the disk is given back", async || running.disk.used() < 6 * UNIT).await;
        until("it is healthy", async || running.broker.health().is_ok()).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_disk_that_something_else_has_filled_still_drains() {
    let running = Running::on(SimDisk::new(1));
    for _ in 0..200 {
        running.publish().await.unwrap();
    }
    running.disk.set_capacity(running.disk.used());
    until("the full disk is noticed", async || running.broker.health().is_err()).await;
    // Whatever filled it goes on taking all that it can.
    for _ in 0..20 {
        tokio::time::sleep(Duration::from_millis(500)).await;
        running.disk.set_capacity(running.disk.used());
    }
    assert_eq!(running.drain().await, 200);
    until("publishing resumes", async || running.publish().await.is_ok()).await;
}

#[tokio::test(start_paused = true)]
async fn publishers_ahead_of_the_disk_are_told_to_wait() {
    let (running, signal) = (Running::on(SimDisk::new(1)), Signal::default());
    let publish = || {
        let mut runs = Runs::from_iter([[b'x'; 1000]]);
        running.broker.with(|engine, now| {
            engine.publish_to(
                engine.topic("orders").unwrap(),
                &mut runs,
                Duration::ZERO,
                &signal,
                now,
            )
        })
    };
    assert_eq!(std::iter::repeat_with(publish).take_while(Result::is_ok).count(), 8);
    assert_eq!(publish(), Err(Refusal::Busy));
    signal.wait().await;
    assert!(publish().is_ok());
}

#[tokio::test(start_paused = true)]
async fn an_acknowledgement_is_durable_within_50_ms() {
    let running = Running::on(SimDisk::new(1));
    running.publish().await.unwrap();
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(running.drain().await, 1);
    tokio::time::sleep(Duration::from_millis(50)).await;
    running.disk.cut_power();
    assert_eq!(Node::open(running.disk, settings(), START).unwrap().drain("orders", "billing"), []);
}

#[tokio::test(start_paused = true)]
async fn a_failed_sync_stops_the_node_and_confirms_nothing() {
    let running = Running::on(SimDisk::new(1));
    running.publish().await.unwrap();
    tokio::time::sleep(Duration::from_secs(10)).await;
    running.disk.fail_next_sync();
    assert!(tokio::time::timeout(Duration::from_secs(10), running.publish()).await.is_err());
    assert!(matches!(running.driver.await.unwrap(), Err(Error::Sync { .. })));
}

#[tokio::test(start_paused = true)]
async fn damage_found_while_reading_is_reported_and_holds_up_nothing_else() {
    let running = Running::on(SimDisk::new(1));
    for _ in 0..100 {
        running.publish().await.unwrap();
    }
    running.disk.tamper("weir.segment.000001", |bytes| bytes[1000] ^= 1);
    assert_eq!(running.drain().await, 99);
    assert!(
        running
            .broker
            .health()
            .unwrap_err()
            .contains("weir.segment.000001 is damaged at offset 20")
    );

    running.disk.tamper("weir.segment.000001", |bytes| bytes[1000] ^= 1);
    until("the mended message is delivered", async || running.drain().await == 1).await;
}
