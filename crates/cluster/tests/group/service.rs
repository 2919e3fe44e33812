//! The smallest protocol that shows what a group promises. Each line gets one line back.
//!
//! | `pub N`  | Publishes message N to a queue and to a stream; `ok` once that is confirmed |
//! | `take`   | Leases some of the queue's messages, and gives their numbers                 |
//! | `ack`    | Finishes them; `ok` once that is durable                                     |
//! | `read N` | The numbers of the stream's messages from offset N                           |

use std::error::Error;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::task::JoinSet;
use weirmq_access::Connection;
use weirmq_cluster::Tenure;
use weirmq_engine::{
    Broker, ConsumerId, Deliveries, LeaseTerms, Lifetime, Refusal, Retention, Runs, Settlement,
    Signal, TopicId, Want,
};

fn body(number: u64) -> Vec<u8> {
    let len = [8, 8, 40, 100, 300, 900, 2000][fastrand::Rng::with_seed(number).usize(..7)];
    number.to_le_bytes().repeat(len / 8)
}

fn numbers(deliveries: &Deliveries) -> String {
    let number = |found: &[u8]| {
        let number = u64::from_le_bytes(found[..8].try_into().unwrap());
        assert!(found == body(number), "message {number} has changed");
        number.to_string()
    };
    deliveries.runs().flat_map(|run| run.bodies()).map(number).collect::<Vec<_>>().join(" ")
}

pub async fn serve(mut tenure: Tenure) -> Result<(), Box<dyn Error + Send + Sync>> {
    let mut sessions = JoinSet::new();
    while let Some(Some((_, connection))) =
        tenure.stop.run_until_cancelled(tenure.connections.recv()).await
    {
        sessions.spawn(Session::new(tenure.broker.clone()).run(connection));
    }
    Ok(())
}

struct Session {
    broker: Broker,
    topics: [TopicId; 2],
    consumer: ConsumerId,
    held: Deliveries,
}

impl Session {
    fn new(broker: Broker) -> Self {
        let (topics, consumer) = broker.with(|engine, now| {
            let topics =
                ["queue", "stream"].map(|name| engine.create_topic(name, Lifetime::Durable, now));
            engine.retain(topics[1], Retention { age: None, bytes: None, count: None });
            let channel = engine.create_channel(topics[0], "work", Lifetime::Durable, now).unwrap();
            let timeout = Duration::from_secs(3);
            let terms = LeaseTerms { timeout, max_timeout: timeout, may_rest: false, rank: 0 };
            (topics, engine.subscribe(channel, terms, &Signal::default()).unwrap())
        });
        Self { broker, topics, consumer, held: Deliveries::default() }
    }

    async fn run(mut self, connection: Connection) -> Option<()> {
        let mut lines = BufReader::new(connection.stream).lines();
        loop {
            let line = lines.next_line().await.ok()??;
            let reply = match line.split_once(' ') {
                Some(("pub", number)) => self.publish(number.parse().unwrap()).await,
                Some((_, offset)) => self.read(offset.parse().unwrap()).await,
                None if line == "take" => self.take().await,
                None => self.ack().await,
            };
            lines.get_mut().write_all((reply? + "\n").as_bytes()).await.ok()?;
        }
    }

    async fn publish(&self, number: u64) -> Option<String> {
        let published = self.broker.until(|engine, signal, now| {
            Refusal::unless_busy(engine.check_room(4000, signal).map(|()| {
                self.topics.map(|topic| {
                    let mut runs = Runs::from_iter([body(number)]);
                    engine.append(topic, &mut runs, Duration::ZERO, Default::default(), now)
                })
            }))
        });
        self.broker.wait_for(published.await.ok()?[1]).await;
        Some("ok".into())
    }

    async fn take(&mut self) -> Option<String> {
        self.held = Deliveries::default();
        self.broker.with(|engine, now| {
            engine.set_window(self.consumer, 6);
            engine.take(self.consumer, u64::MAX, &mut self.held, now).unwrap();
            engine.set_window(self.consumer, 0);
        });
        self.broker.prepare(self.consumer, &mut self.held).await;
        Some(numbers(&self.held))
    }

    async fn ack(&mut self) -> Option<String> {
        let mut were_held = true;
        let index = self.broker.with(|engine, now| {
            for ids in self.held.drain().map(|delivery| delivery.ids()) {
                let lost = |_| were_held = false;
                engine.settle(self.consumer, ids, Settlement::Finish, lost, now).unwrap();
            }
            engine.sync_point()
        });
        self.broker.wait_for(index).await;
        were_held.then(|| "ok".into())
    }

    async fn read(&self, offset: u64) -> Option<String> {
        let (mut read, want) = (Deliveries::default(), Want { count: 200, bytes: 1 << 20 });
        self.broker.with(|engine, _| engine.read(self.topics[1], offset, want, &mut read)).unwrap();
        self.broker.load_all(&mut read).await.ok()?;
        Some(numbers(&read))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.broker.with(|engine, _| engine.unsubscribe(self.consumer));
    }
}
