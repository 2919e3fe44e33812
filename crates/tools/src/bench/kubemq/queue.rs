//! `kubemq-queue`: batches on `QueuesUpstream`, polls and acknowledgements on `QueuesDownstream`.

use std::cell::Cell;
use std::rc::Rc;

use bytes::BytesMut;
use weirmq_client::kubemq::grpc::{self, Receiver, Sender};
use weirmq_wire::kubemq::{
    QueueMessage, QueueMessagePolicy, QueuesDownstreamRequest, QueuesDownstreamRequestType as Kind,
    QueuesDownstreamResponse,
};

use super::protobuf::{begin_field, fields, frame, visit};
use super::{CLIENT_ID, Target, Template, refused};
use crate::bench::report::Rates;
use crate::bench::run::{self, Batch, Run};

/// Field numbers: in `QueueMessage`, in a request or response upstream, and downstream.
const BODY: u64 = 5;
const POLICY: u32 = 8;
const ITEMS: u64 = 2;
const BATCH_ERROR: u64 = 4;
const ITEM_ERROR: u64 = 6;
const TRANSACTION: u64 = 1;
const MESSAGES: u64 = 4;
const POLL_ERROR: u64 = 7;

pub async fn drive(run: &Rc<Run>, target: &Target) -> anyhow::Result<Rates> {
    let (load, channel) = (&run.load, &target.channel);
    let common = QueueMessage {
        client_id: CLIENT_ID.into(),
        channel: channel.clone(),
        ..Default::default()
    };
    let template = Template::new(&common, BODY as u32, load);
    let (mut publishers, mut consumers) = (Vec::new(), Vec::new());
    for _ in 0..load.publishers {
        let (output, input) = target.connection.call("QueuesUpstream")?;
        let max_delay = load.delay.map(|delay| delay.as_secs() as i32);
        publishers.push(Publisher { output, input, template: template.clone(), max_delay });
    }
    if load.ahead.is_none() {
        let fill = run.timed("filling", publishers, consumers, target.options.timeout).await?;
        return Ok(Rates { fill, ..Rates::default() });
    }
    let asked = Rc::new(Cell::new(0));
    for _ in 0..load.consumers {
        let (output, input) = target.connect().await?.call("QueuesDownstream")?;
        consumers.push(Consumer { output, input, channel: channel.clone(), asked: asked.clone() });
    }
    let end_to_end = run.timed("running", publishers, consumers, target.options.timeout).await?;
    Ok(Rates { end_to_end, ..Rates::default() })
}

struct Publisher {
    output: Sender,
    input: Receiver,
    template: Template,
    /// In seconds.
    max_delay: Option<i32>,
}

impl run::Publisher for Publisher {
    async fn publish(&mut self, batch: &Batch<'_>) -> anyhow::Result<()> {
        let len = self.template.message_len(batch);
        let mut out = BytesMut::with_capacity(batch.count * (len + 16));
        let mut policy = BytesMut::new();
        frame(&mut out, |out| {
            for index in 0..batch.count {
                if let Some(max) = self.max_delay {
                    let delay_seconds = fastrand::i32(max - max / 2..=max);
                    let delay = QueueMessagePolicy { delay_seconds, ..Default::default() };
                    policy.clear();
                    prost::encoding::message::encode(POLICY, &delay, &mut policy);
                }
                begin_field(out, ITEMS as u32, len + policy.len());
                self.template.put(out, batch, index);
                out.extend_from_slice(&policy);
            }
        });
        self.output.send(out.freeze()).await;
        loop {
            let Some(reply) = self.input.take()? else {
                self.input.expect_more().await?;
                continue;
            };
            let mut results = 0;
            visit(reply, |number, value| match number {
                ITEMS => {
                    results += 1;
                    refused(fields(value, [ITEM_ERROR])?[0])
                }
                BATCH_ERROR => refused(value),
                _ => Ok(()),
            })?;
            anyhow::ensure!(results == batch.count, "{results} results for {}", batch.count);
            return Ok(());
        }
    }
}

struct Consumer {
    output: Sender,
    input: Receiver,
    channel: String,
    /// How many messages the open polls of all consumers ask for.
    asked: Rc<Cell<u64>>,
}

impl Consumer {
    fn request(&self, kind: Kind, transaction: &str) -> QueuesDownstreamRequest {
        QueuesDownstreamRequest {
            request_id: kind.as_str_name().into(),
            client_id: CLIENT_ID.into(),
            request_type_data: kind.into(),
            channel: self.channel.clone(),
            ref_transaction_id: transaction.into(),
            ..Default::default()
        }
    }

    /// Accounts for the reply to a poll. Returns its transaction, unless that is empty.
    async fn receive(&mut self, run: &Run) -> anyhow::Result<Option<String>> {
        loop {
            let Some(reply) = self.input.take()? else {
                self.input.expect_more().await?;
                continue;
            };
            let (mut transaction, mut any) = (&[][..], false);
            run.account(|arrived| {
                visit(reply, |number, value| {
                    match number {
                        MESSAGES => {
                            any = true;
                            arrived(fields(value, [BODY])?[0]);
                        }
                        TRANSACTION => transaction = value,
                        POLL_ERROR => refused(value)?,
                        _ => {}
                    }
                    Ok(())
                })
            })?;
            return Ok(any.then(|| String::from_utf8_lossy(transaction).into()));
        }
    }
}

impl run::Consumer for Consumer {
    async fn consume(mut self, run: &Run) -> anyhow::Result<()> {
        let (mut out, mut last) = (BytesMut::new(), None);
        loop {
            // KubeMQ holds a poll until it is full, so ask only for what has been sent.
            let unclaimed = run.ledger.borrow().missing().saturating_sub(self.asked.get());
            let count = unclaimed.min(run.load.rdy as u64);
            if count == 0 {
                self.output.send(out.split().freeze()).await;
                if run.more_sent().await {
                    continue;
                }
                break;
            }
            self.asked.update(|asked| asked + count);
            let (max_items, poll) = (count as i32, self.request(Kind::Get, ""));
            grpc::frame(
                &mut out,
                &QueuesDownstreamRequest { max_items, wait_timeout: 1000, ..poll },
            );
            self.output.send(out.split().freeze()).await;
            let transaction = self.receive(run).await?;
            self.asked.update(|asked| asked - count);
            if let Some(transaction) = transaction {
                grpc::frame(&mut out, &self.request(Kind::AckAll, &transaction));
                last = Some(transaction);
            }
        }
        // An acknowledgement gets no reply, but this does, and they are handled in order.
        let Some(last) = last else { return Ok(()) };
        let question = self.request(Kind::ActiveOffsets, &last);
        self.output.send(grpc::framed(&question)).await;
        let reply: QueuesDownstreamResponse = self.input.expect().await?;
        let settled =
            reply.ref_request_id == question.request_id && reply.active_offsets.is_empty();
        anyhow::ensure!(settled, "an acknowledgement was not taken: {:?}", reply.error);
        Ok(())
    }
}
