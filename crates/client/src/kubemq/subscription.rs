//! A subscription of any kind, which is made again whenever its call ends.

use tokio::time::{Instant, sleep_until};
use weirmq_wire::kubemq::Subscribe;
use weirmq_wire::kubemq::subscribe::SubscribeType;

use super::Client;
use super::grpc::{Receiver, framed};
use crate::retry::{Outage, pause_after};
use crate::{Error, Result};

pub(super) struct Subscription {
    pub client: Client,
    /// What the next call will ask for.
    pub request: Subscribe,
    call: Option<Receiver>,
    /// Calls in a row that brought no message.
    failures: u32,
    refusals: Outage,
    retry_at: Instant,
}

impl Client {
    pub(super) fn subscription(
        &self,
        kind: SubscribeType,
        channel: &str,
        group: &str,
    ) -> Subscribe {
        Subscribe {
            subscribe_type_data: kind.into(),
            client_id: self.id(),
            channel: channel.into(),
            group: group.into(),
            ..Subscribe::default()
        }
    }
}

impl Subscription {
    pub async fn open(client: &Client, request: Subscribe) -> Result<Self> {
        let (client, refusals, retry_at) = (client.clone(), Outage::default(), Instant::now());
        let mut this = Self { client, request, call: None, failures: 0, refusals, retry_at };
        this.call().await?.subscribed().await?;
        Ok(this)
    }

    async fn call(&mut self) -> Result<&mut Receiver> {
        match &mut self.call {
            Some(call) => Ok(call),
            none => {
                if self.failures > 0 {
                    sleep_until(self.retry_at).await;
                }
                let method = match self.request.subscribe_type_data() {
                    SubscribeType::Commands | SubscribeType::Queries => "SubscribeToRequests",
                    _ => "SubscribeToEvents",
                };
                Ok(none.insert(self.client.connection().await?.ask(method, framed(&self.request))?))
            }
        }
    }

    /// Safe to cancel.
    pub async fn next<M: prost::Message + Default>(&mut self) -> Result<M> {
        loop {
            let error = match async { self.call().await?.expect().await }.await {
                Ok(message) => {
                    self.refusals.ended("subscription to", &self.request.channel);
                    self.failures = 0;
                    return Ok(message);
                }
                Err(error) => error,
            };
            self.call = None;
            self.failures = self.failures.saturating_add(1);
            self.retry_at = Instant::now() + pause_after(self.failures);
            match &error {
                // One without a number passes, as when KubeMQ has yet to forget the last call. So
                // does 409, which is a shutdown.
                Error::KubeMq { number: None | Some(409), .. } => {
                    self.refusals.failed("broker", &error);
                }
                _ if error.is_rejection() => return Err(error),
                // If the broker stays away, the client logs that once for all its subscriptions.
                _ => tracing::debug!("subscribing to {} again: {error}", self.request.channel),
            }
        }
    }
}
