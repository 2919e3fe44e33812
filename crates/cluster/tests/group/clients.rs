//! Clients that connect to any node, and to another when that fails.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::time::{sleep, timeout};
use weirmq_wire::Stream;

use crate::history::History;
use crate::net::{Host, Net, OUTSIDE, Port};

#[derive(Clone, Copy)]
pub enum Habit {
    Publish,
    Consume,
    Read,
}

pub struct Client {
    lines: Lines<BufReader<Box<dyn Stream>>>,
    history: Arc<Mutex<History>>,
}

impl Client {
    pub fn connect(net: &Net, host: Host, history: &Arc<Mutex<History>>) -> Option<Self> {
        let stream = net.connect(OUTSIDE, host, Port::Clients).ok()?;
        Some(Self { lines: BufReader::new(stream).lines(), history: history.clone() })
    }

    /// Patient enough to be still waiting when a frozen node wakes.
    async fn ask(&mut self, request: String) -> Option<Vec<u64>> {
        self.lines.get_mut().write_all((request + "\n").as_bytes()).await.ok()?;
        let reply = timeout(Duration::from_secs(2), self.lines.next_line()).await.ok()?.ok()??;
        Some(reply.split(' ').filter_map(|word| word.parse().ok()).collect())
    }

    pub async fn publish(&mut self) -> Option<()> {
        let number = self.history.lock().next_message();
        self.ask(format!("pub {number}")).await?;
        self.history.lock().confirmed.insert(number);
        Some(())
    }

    /// Returns how many it got.
    pub async fn consume(&mut self) -> Option<usize> {
        let asked = self.history.lock().now();
        let numbers = self.ask("take".into()).await?;
        self.history.lock().delivered(asked, &numbers);
        if !numbers.is_empty() {
            self.ask("ack".into()).await?;
            self.history.lock().acknowledged(&numbers);
        }
        Some(numbers.len())
    }

    pub async fn read(&mut self, offset: usize) -> Option<usize> {
        let numbers = self.ask(format!("read {offset}")).await?;
        self.history.lock().read(offset, &numbers);
        Some(numbers.len())
    }

    pub async fn keep_at(
        habit: Habit,
        net: Net,
        hosts: usize,
        history: Arc<Mutex<History>>,
        seed: u64,
    ) {
        let mut rng = fastrand::Rng::with_seed(seed);
        // Some consumers are slow, so that there is a backlog and a deposed leader has work to give.
        let most_rest =
            if matches!(habit, Habit::Publish) { 10 } else { [20, 150, 900][rng.usize(..3)] };
        loop {
            let mut client = Self::connect(&net, rng.usize(..hosts), &history);
            while let Some(connected) = &mut client {
                let read = history.lock().stream.len();
                let outcome = match habit {
                    Habit::Publish => connected.publish().await,
                    Habit::Consume => connected.consume().await.map(drop),
                    Habit::Read => connected.read(rng.usize(..=read)).await.map(drop),
                };
                client.take_if(|_| outcome.is_none());
                sleep(Duration::from_millis(rng.u64(..most_rest))).await;
            }
            sleep(Duration::from_millis(20)).await;
        }
    }
}
