//! `StreamQueueMessage`: one stream is one transaction on one message, with a visibility timeout.
//! A reply to a settlement follows its sync, since clients hang up as soon as they see it.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use tonic::Status;
use weirmq_access::Right;
use weirmq_wire::kubemq::{
    StreamQueueMessagesRequest as Request, StreamQueueMessagesResponse as Response,
    StreamRequestType as Type,
};

use super::reply::Reply;
use super::transaction::{ALL, Fate, Transaction};
use super::{check_receiver, seconds, send, wait};
use crate::error::{Error, Result};
use crate::grpc::{Replier, Requests, frame};
use crate::names::{Pattern, check_client, fill_in};
use crate::sending::{Sending, Sent};
use crate::view::View;

const MESSAGE_FIELD: u32 = 3;

struct Session {
    node: Arc<View>,
    requests: Requests<Request>,
    replier: Replier,
    /// The id and type of the latest request, which every reply echoes.
    latest: (String, i32),
    /// With when it becomes visible again.
    held: Option<(Transaction, Instant)>,
}

enum Step {
    Received(Box<Reply>),
    Extended,
    Settled,
    Abandoned,
}

pub(crate) async fn transact(
    node: Arc<View>,
    requests: Requests<Request>,
    replier: Replier,
) -> Result<(), Status> {
    let mut session = Session { node, requests, replier, latest: Default::default(), held: None };
    let outcome = session.run().await;
    // A shutdown is no failure of the message, and it goes back as it was.
    if let Some((mut transaction, _)) =
        session.held.take().filter(|_| !session.node.stopping.is_cancelled())
    {
        transaction.commit(Fate::Reject).await;
    }
    outcome
}

impl Session {
    async fn run(&mut self) -> Result<(), Status> {
        let mut listening = true;
        while listening || self.held.is_some() {
            let visible = self.held.as_ref().map(|&(_, visible)| visible);
            let outcome = tokio::select! {
                biased;
                () = sleep_until(visible.unwrap_or_else(Instant::now)), if visible.is_some() => {
                    self.settle(Fate::Reject).await;
                    Err(Error::VisibilityExpired)
                }
                request = self.requests.next(), if listening => match request? {
                    Some(request) => self.act(request).await,
                    None => {
                        listening = false;
                        continue;
                    }
                },
                () = self.replier.gone() => break,
                () = self.node.stopping.cancelled() => break,
            };
            let (is_error, error) = Error::in_band(&outcome);
            let (request_id, stream_request_type_data) = self.latest.clone();
            let response =
                Response { request_id, stream_request_type_data, message: None, is_error, error };
            let ends = matches!(
                outcome,
                Ok(Step::Settled) | Err(Error::VisibilityExpired | Error::NothingCame)
            );
            let reply = match outcome {
                Ok(Step::Abandoned) => break,
                Ok(Step::Received(reply)) => reply.finish(&response),
                _ => frame(&response),
            };
            // A client that does not read must not keep a message past its time.
            let limit = self
                .held
                .as_ref()
                .map(|&(_, visible)| visible.saturating_duration_since(Instant::now()));
            let sent =
                tokio::time::timeout(limit.unwrap_or(Duration::MAX), self.replier.send(reply));
            if sent.await.is_err() || ends {
                break;
            }
        }
        Ok(())
    }

    async fn act(&mut self, mut request: Request) -> Result<Step> {
        fill_in(&mut request.request_id);
        self.latest = (request.request_id.clone(), request.stream_request_type_data);
        check_client(&request.client_id)?;
        match request.stream_request_type_data() {
            Type::Unknown => Err(Error::StreamRequestType),
            Type::ReceiveMessage => self.receive(&request).await,
            Type::AckMessage => {
                self.check_sequence(request.ref_sequence, Error::NothingToAck)?;
                Ok(self.settle(Fate::Ack).await)
            }
            Type::RejectMessage => {
                self.check_sequence(request.ref_sequence, Error::NothingToReject)?;
                Ok(self.settle(Fate::Reject).await)
            }
            Type::ModifyVisibility => {
                let visibility = self.visibility(&request)?;
                // With nothing held, KubeMQ reports no error.
                if let Some((_, visible)) = &mut self.held {
                    *visible = Instant::now() + visibility;
                }
                Ok(Step::Extended)
            }
            Type::ResendMessage => self.resend(&request.channel).await,
            Type::SendModifiedMessage => self.send_modified(request).await,
        }
    }

    fn visibility(&self, request: &Request) -> Result<Duration> {
        let options = &self.node.options;
        let asked =
            seconds(request.visibility_seconds, options.queue_max_visibility, Error::Visibility)?;
        Ok(asked.unwrap_or(options.queue_default_visibility))
    }

    async fn receive(&mut self, request: &Request) -> Result<Step> {
        check_receiver(&self.node, &request.client_id, &request.channel)?;
        let (visibility, wait) =
            (self.visibility(request)?, wait(&self.node, request.wait_time_seconds)?);
        if self.held.is_some() {
            return Err(Error::AlreadyHolding);
        }
        let mut reply = Reply::new(MESSAGE_FIELD, &request.channel, 1);
        let transaction = tokio::select! {
            biased;
            () = self.replier.gone() => return Ok(Step::Abandoned),
            transaction = Transaction::receive(&self.node, &request.channel, wait, &mut reply) => transaction,
        };
        if transaction.is_settled() {
            return Err(Error::NothingCame);
        }
        self.held = Some((transaction, Instant::now() + visibility));
        Ok(Step::Received(Box::new(reply)))
    }

    fn check_sequence(&self, sequence: u64, nothing_held: Error) -> Result<()> {
        let (transaction, _) =
            self.held.as_ref().ok_or(if sequence == 0 { Error::Sequence } else { nothing_held })?;
        if transaction.sequences().eq([sequence]) { Ok(()) } else { Err(Error::Sequence) }
    }

    async fn settle(&mut self, fate: Fate) -> Step {
        if let Some((mut transaction, _)) = self.held.take() {
            transaction.commit(fate).await;
        }
        Step::Settled
    }

    async fn resend(&mut self, queue: &str) -> Result<Step> {
        Pattern::Queues.check(queue)?;
        self.node.need(Right::Write, queue)?;
        let ((transaction, _), node) =
            (self.held.as_mut().ok_or(Error::NothingToSend)?, &self.node);
        let index = node.broker.until(|engine, signal, now| {
            let (topic, _) = node.queue(queue, engine, signal, now)?;
            transaction.settle(ALL, Fate::Resend(topic), engine, now);
            Some(engine.sync_point())
        });
        node.broker.wait_for(index.await).await;
        self.held = None;
        Ok(Step::Settled)
    }

    async fn send_modified(&mut self, request: Request) -> Result<Step> {
        let message = request.modified_message.ok_or(Error::NoMessage)?;
        let ((transaction, _), node) = (self.held.as_mut().ok_or(Error::NothingToAck)?, &self.node);
        let mut sending = Sending::new(node, 0);
        let (ticket, _) = send::add(&mut sending, message, &node.options).1?;
        // One turn, so that a crash leaves the original or the new message and never both.
        let index = node.broker.until(|engine, signal, now| {
            Some(Sent::outcome(&sending.store(engine, signal, now)?, ticket).map(|_| {
                transaction.settle(ALL, Fate::Ack, engine, now);
                engine.sync_point()
            }))
        });
        let index = index.await?;
        sending.broadcast(node.broker.now());
        node.broker.wait_for(index).await;
        self.held = None;
        Ok(Step::Settled)
    }
}
