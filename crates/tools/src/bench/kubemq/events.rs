//! `kubemq-events` and `kubemq-store`: `SendEventsStream` in, `SubscribeToEvents` out.

use std::rc::Rc;

use anyhow::Context;
use bytes::BytesMut;
use futures_util::FutureExt;
use weirmq_client::kubemq::grpc::{Connection, Receiver, Sender, framed};
use weirmq_wire::kubemq::subscribe::{EventsStoreType as Start, SubscribeType};
use weirmq_wire::kubemq::{Event, EventReceive, Subscribe};

use super::protobuf::{fields, frame};
use super::{CLIENT_ID, Target, Template, refused};
use crate::bench::report::Rates;
use crate::bench::run::{self, Batch, Run};

const SUBSCRIBE: &str = "SubscribeToEvents";
/// Field numbers: in `Event`, `EventReceive` and `Result`.
const SENT_BODY: u32 = 5;
const RECEIVED_BODY: u64 = 4;
const ERROR: u64 = 3;

pub async fn drive_live(run: &Rc<Run>, target: &Target) -> anyhow::Result<Rates> {
    let subscribed = target.subscribe(SUBSCRIBE, SubscribeType::Events, &run.load).await?;
    let consumers = subscribed.into_iter().map(|(_, input)| Consumer(input)).collect();
    let publishers = publishers(run, target, false)?;
    let end_to_end = run.timed("running", publishers, consumers, target.options.timeout).await?;
    Ok(Rates { end_to_end, ..Rates::default() })
}

pub async fn drive_store(run: &Rc<Run>, target: &Target, fill_only: bool) -> anyhow::Result<Rates> {
    let (load, timeout) = (&run.load, target.options.timeout);
    let (writers, nobody) = (publishers(run, target, true)?, Vec::<Consumer>::new());
    let fill = run.timed("writing", writers, nobody, timeout).await?;
    if fill_only {
        return Ok(Rates { fill, ..Rates::default() });
    }
    let from = |start: Start, index| Subscribe {
        events_store_type_data: start.into(),
        ..target.subscription(SubscribeType::EventsStore, load, index)
    };
    // KubeMQ confirms before it writes. Its replay is not timed until it has caught up.
    let last = Subscribe { group: String::new(), ..from(Start::StartFromLast, load.consumers) };
    let mut latest = target.connection.ask(SUBSCRIBE, framed(&last))?;
    let sent = run.ledger.borrow().tally.sent;
    while let Ok(event) = tokio::time::timeout(timeout, latest.expect::<EventReceive>()).await {
        if event.context("cannot read the store")?.sequence >= sent {
            break;
        }
    }
    drop(latest);

    let mut connections = Vec::new();
    for _ in 0..load.consumers {
        connections.push(target.connect().await?);
    }
    // Nothing leaves until this task waits, so the clock starts first.
    let replay = |(index, connection): (usize, &Connection)| {
        connection.ask(SUBSCRIBE, framed(&from(Start::StartFromFirst, index))).map(Consumer)
    };
    let readers = connections.iter().enumerate().map(replay).collect::<Result<_, _>>()?;
    let drain = run.timed("replaying", Vec::<Publisher>::new(), readers, timeout).await?;
    Ok(Rates { fill, drain, ..Rates::default() })
}

fn publishers(run: &Run, target: &Target, store: bool) -> anyhow::Result<Vec<Publisher>> {
    let channel = target.channel.clone();
    let common = Event { client_id: CLIENT_ID.into(), channel, store, ..Event::default() };
    let template = Template::new(&common, SENT_BODY, &run.load);
    let open = |_| {
        let (output, input) = target.connection.call("SendEventsStream")?;
        Ok(Publisher { output, input, template: template.clone(), store })
    };
    (0..run.load.publishers).map(open).collect()
}

struct Publisher {
    output: Sender,
    input: Receiver,
    template: Template,
    store: bool,
}

impl Publisher {
    /// Waits for some results, and counts them.
    async fn results(&mut self) -> anyhow::Result<usize> {
        self.input.expect_more().await?;
        let mut count = 0;
        while let Some(result) = self.input.take()? {
            refused(fields(result, [ERROR])?[0])?;
            count += 1;
        }
        Ok(count)
    }
}

impl run::Publisher for Publisher {
    async fn publish(&mut self, batch: &Batch<'_>) -> anyhow::Result<()> {
        let mut out = BytesMut::with_capacity(batch.count * (5 + self.template.message_len(batch)));
        for index in 0..batch.count {
            frame(&mut out, |out| self.template.put(out, batch, index));
        }
        self.output.send(out.freeze()).await;
        if !self.store {
            // A live event is answered only if it fails.
            return self.results().now_or_never().transpose().map(drop);
        }
        let mut confirmed = 0;
        while confirmed < batch.count {
            confirmed += self.results().await?;
        }
        Ok(())
    }

    async fn linger(&mut self, run: &Run) -> anyhow::Result<()> {
        // Ending the call would discard the events that the broker has yet to read.
        while !self.store {
            tokio::select! {
                () = run.all_arrived() => break,
                results = self.results() => results?,
            };
        }
        Ok(())
    }
}

struct Consumer(Receiver);

impl run::Consumer for Consumer {
    async fn consume(mut self, run: &Run) -> anyhow::Result<()> {
        loop {
            tokio::select! {
                biased;
                more = self.0.expect_more() => more?,
                () = run.all_arrived() => return Ok(()),
            }
            run.account(|arrived| {
                while let Some(event) = self.0.take()? {
                    arrived(fields(event, [RECEIVED_BODY])?[0]);
                }
                Ok(())
            })?;
        }
    }
}
