//! `kubemq-requests`: queries, each answered with its own body.

use std::rc::Rc;

use anyhow::ensure;
use bytes::{Bytes, BytesMut};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use weirmq_client::kubemq::grpc::{Connection, Receiver};
use weirmq_wire::kubemq::subscribe::SubscribeType;
use weirmq_wire::kubemq::{Request, request::RequestType};

use super::protobuf::{begin_field, fields, frame};
use super::{CLIENT_ID, Target, Template, refused};
use crate::bench::report::Rates;
use crate::bench::run::{self, Batch, Run};

/// Field numbers: in `Request`, then in `Response`.
const ID: u64 = 1;
const BODY: u64 = 6;
const REPLY_CHANNEL: u64 = 7;
const RESPONSE_BODY: u64 = 5;
const RESPONSE_ERROR: u64 = 9;
/// `Executed`, set to true.
const EXECUTED: [u8; 2] = [8 << 3, 1];

pub async fn drive(run: &Rc<Run>, target: &Target) -> anyhow::Result<Rates> {
    let (load, timeout) = (&run.load, target.options.timeout);
    let common = Request {
        request_type_data: RequestType::Query.into(),
        client_id: CLIENT_ID.into(),
        channel: target.channel.clone(),
        timeout: timeout.as_millis().try_into().unwrap_or(i32::MAX),
        ..Request::default()
    };
    let template = Template::new(&common, BODY as u32, load);
    let callers = vec![Caller { connection: target.connection.clone(), template }; load.publishers];
    let subscribed = target.subscribe("SubscribeToRequests", SubscribeType::Queries, load).await?;
    let responders = subscribed.into_iter().map(|(to, from)| Responder { to, from }).collect();
    let end_to_end = run.timed("running", callers, responders, timeout).await?;
    Ok(Rates { end_to_end, ..Rates::default() })
}

#[derive(Clone)]
struct Caller {
    connection: Connection,
    template: Template,
}

impl run::Publisher for Caller {
    async fn publish(&mut self, batch: &Batch<'_>) -> anyhow::Result<()> {
        let mut out = BytesMut::with_capacity(5 + self.template.message_len(batch));
        frame(&mut out, |out| self.template.put(out, batch, 0));
        let request = out.freeze();
        let mut input = self.connection.ask("SendRequest", request.clone())?;
        loop {
            input.expect_more().await?;
            let Some(response) = input.take()? else { continue };
            let [body, error] = fields(response, [RESPONSE_BODY, RESPONSE_ERROR])?;
            refused(error)?;
            ensure!(*body == request[request.len() - batch.size..], "a caller got a wrong answer");
            return Ok(input.end().await?);
        }
    }
}

struct Responder {
    to: Connection,
    from: Receiver,
}

impl run::Consumer for Responder {
    async fn consume(mut self, run: &Run) -> anyhow::Result<()> {
        let mut responses = FuturesUnordered::new();
        let all_arrived = run.all_arrived();
        tokio::pin!(all_arrived);
        loop {
            tokio::select! {
                biased;
                Some(sent) = responses.next() => sent?,
                more = self.from.expect_more() => more?,
                () = &mut all_arrived => return Ok(()),
            }
            while let Some(request) = self.from.take()? {
                let [id, body, reply_channel] = fields(request, [ID, BODY, REPLY_CHANNEL])?;
                run.account(|arrived| {
                    arrived(body);
                    Ok(())
                })?;
                let mut call = self.to.ask("SendResponse", response(id, reply_channel, body))?;
                responses.push(async move { call.end().await });
            }
        }
    }
}

fn response(id: &[u8], reply_channel: &[u8], body: &[u8]) -> Bytes {
    let mut out = BytesMut::with_capacity(64 + id.len() + reply_channel.len() + body.len());
    let values =
        [(1, CLIENT_ID.as_bytes()), (2, id), (3, reply_channel), (RESPONSE_BODY as u32, body)];
    frame(&mut out, |out| {
        for (number, value) in values {
            begin_field(out, number, value.len());
            out.extend_from_slice(value);
        }
        out.extend_from_slice(&EXECUTED);
    });
    out.freeze()
}
