//! Valid requests to start from, and the calls that most tests make.

use serde_json::Value;
use weirmq_wire::kubemq::request::RequestType;
pub use weirmq_wire::kubemq::subscribe::{EventsStoreType as Start, SubscribeType};
pub use weirmq_wire::kubemq::{
    AckAllQueueMessagesRequest, AckAllQueueMessagesResponse, Empty, Event, EventReceive,
    INTERNAL_CHANNEL, PingResult, QueueInfo, QueueMessage, QueueMessageAttributes,
    QueueMessagePolicy as Policy, QueueMessagesBatchRequest, QueueMessagesBatchResponse,
    QueuesDownstreamRequest, QueuesDownstreamRequestType as Down, QueuesDownstreamResponse,
    QueuesInfoRequest, QueuesInfoResponse, QueuesUpstreamRequest, QueuesUpstreamResponse,
    ReceiveQueueMessagesRequest, ReceiveQueueMessagesResponse, Request, Response,
    Result as EventResult, SendQueueMessageResult, StreamQueueMessagesRequest,
    StreamQueueMessagesResponse, StreamRequestType as Step, Subscribe,
};

pub use crate::grpc::*;
pub use crate::support::{Weir, wait_until};

/// A broker on which a wait of 0 is no wait, and a client of it.
pub fn start(flags: &[&str]) -> (Weir, Client) {
    let weir = Weir::with(&[&["--queue-default-wait=0"], flags].concat());
    let client = Client::new(&weir);
    (weir, client)
}

/// Kills the broker if it is running.
pub fn restart(weir: &mut Weir) -> Client {
    weir.restart();
    Client::new(weir)
}

pub fn event(channel: &str, body: &str) -> Event {
    let (client_id, channel, body) = ("ann".into(), channel.into(), body.to_owned().into());
    Event { client_id, channel, body, ..Default::default() }
}

pub fn stored(channel: &str, body: &str) -> Event {
    Event { store: true, ..event(channel, body) }
}

pub fn subscription(kind: SubscribeType, channel: &str, group: &str) -> Subscribe {
    let (client_id, channel, group) = ("bob".into(), channel.into(), group.into());
    Subscribe { subscribe_type_data: kind as i32, client_id, channel, group, ..Default::default() }
}

/// With a client id that has no position yet.
pub fn replay(channel: &str, start: Start, value: i64) -> Subscribe {
    Subscribe {
        client_id: fastrand::u64(..).to_string(),
        events_store_type_data: start as i32,
        events_store_type_value: value,
        ..subscription(SubscribeType::EventsStore, channel, "")
    }
}

pub fn query(channel: &str, body: &str) -> Request {
    let Event { client_id, channel, body, .. } = event(channel, body);
    let request_type_data = RequestType::Query as i32;
    Request { request_type_data, client_id, channel, body, timeout: 60_000, ..Default::default() }
}

pub fn command(channel: &str, body: &str) -> Request {
    Request { request_type_data: RequestType::Command as i32, ..query(channel, body) }
}

pub fn response(to: &Request, body: &str) -> Response {
    Response {
        client_id: "bob".into(),
        request_id: to.request_id.clone(),
        reply_channel: to.reply_channel.clone(),
        body: body.to_owned().into(),
        executed: true,
        ..Default::default()
    }
}

pub fn message(queue: &str, body: &str) -> QueueMessage {
    let Event { client_id, channel, body, .. } = event(queue, body);
    QueueMessage { client_id, channel, body, ..Default::default() }
}

pub fn ruled(queue: &str, body: &str, policy: Policy) -> QueueMessage {
    QueueMessage { policy: Some(policy), ..message(queue, body) }
}

pub fn delay(delay_seconds: i32) -> Policy {
    Policy { delay_seconds, ..Default::default() }
}

pub fn expiry(expiration_seconds: i32) -> Policy {
    Policy { expiration_seconds, ..Default::default() }
}

pub fn attempts(max_receive_count: i32, dead_letters: &str) -> Policy {
    Policy { max_receive_count, max_receive_queue: dead_letters.into(), ..Default::default() }
}

pub fn receive(queue: &str, most: i32, wait_time_seconds: i32) -> ReceiveQueueMessagesRequest {
    ReceiveQueueMessagesRequest {
        client_id: "bob".into(),
        channel: queue.into(),
        max_number_of_messages: most,
        wait_time_seconds,
        ..Default::default()
    }
}

pub fn ack_all(queue: &str) -> AckAllQueueMessagesRequest {
    let (client_id, channel) = ("bob".into(), queue.into());
    AckAllQueueMessagesRequest { client_id, channel, ..Default::default() }
}

/// It waits for as long as it takes.
pub fn poll(queue: &str, max_items: i32) -> QueuesDownstreamRequest {
    QueuesDownstreamRequest {
        client_id: "bob".into(),
        request_type_data: Down::Get as i32,
        channel: queue.into(),
        max_items,
        wait_timeout: 600_000,
        ..Default::default()
    }
}

pub fn settle(
    kind: Down,
    polled: &QueuesDownstreamResponse,
    sequences: &[i64],
) -> QueuesDownstreamRequest {
    QueuesDownstreamRequest {
        request_type_data: kind as i32,
        ref_transaction_id: polled.transaction_id.clone(),
        sequence_range: sequences.into(),
        ..Default::default()
    }
}

pub fn step(kind: Step, queue: &str, ref_sequence: u64) -> StreamQueueMessagesRequest {
    StreamQueueMessagesRequest {
        client_id: "bob".into(),
        stream_request_type_data: kind as i32,
        channel: queue.into(),
        wait_time_seconds: 600,
        ref_sequence,
        ..Default::default()
    }
}

pub fn attributes(message: &QueueMessage) -> &QueueMessageAttributes {
    message.attributes.as_ref().unwrap()
}

pub fn text(body: &[u8]) -> &str {
    str::from_utf8(body).unwrap()
}

/// Each as `body sequence receive-count`.
pub fn summary(messages: &[QueueMessage]) -> Vec<String> {
    let line = |message: &QueueMessage| {
        let QueueMessageAttributes { sequence, receive_count, .. } = attributes(message);
        format!("{} {sequence} {receive_count}", text(&message.body))
    };
    messages.iter().map(line).collect()
}

pub fn bodies(events: &[EventReceive]) -> Vec<&str> {
    events.iter().map(|event| text(&event.body)).collect()
}

/// The number in `Error NNN: words`.
#[track_caller]
pub fn number(error: &str) -> u16 {
    let number =
        error.strip_prefix("Error ").and_then(|rest| rest.split_once(": ")?.0.parse().ok());
    number.unwrap_or_else(|| panic!("{error:?} has no number"))
}

pub fn unix_nanos() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos() as i64
}

impl Client {
    #[track_caller]
    pub fn emit(&self, event: Event) {
        assert!(self.unary::<EventResult>("SendEvent", event).unwrap().sent);
    }

    /// Stores them through one stream, and waits for every result.
    pub fn store(&self, channel: &str, bodies: impl IntoIterator<Item = impl ToString>) {
        let (mut call, mut count) = (self.open::<EventResult>("SendEventsStream"), 0);
        for body in bodies {
            call.send(stored(channel, &body.to_string()));
            count += 1;
        }
        assert!(call.take(count).iter().all(|result| result.sent));
    }

    pub fn subscribe(&self, asked: Subscribe) -> Call<EventReceive> {
        self.start("SubscribeToEvents", asked).accepted()
    }

    pub fn listen(&self, channel: &str, group: &str) -> Call<EventReceive> {
        self.subscribe(subscription(SubscribeType::Events, channel, group))
    }

    pub fn serve(&self, kind: SubscribeType, channel: &str, group: &str) -> Call<Request> {
        self.start("SubscribeToRequests", subscription(kind, channel, group)).accepted()
    }

    pub fn request(&self, request: Request) -> Call<Response> {
        self.start("SendRequest", request)
    }

    #[track_caller]
    pub fn respond(&self, response: Response) {
        self.unary::<Empty>("SendResponse", response).unwrap();
    }

    pub fn try_send(&self, message: QueueMessage) -> SendQueueMessageResult {
        self.unary("SendQueueMessage", message).unwrap()
    }

    #[track_caller]
    pub fn send(&self, message: QueueMessage) -> SendQueueMessageResult {
        let result = self.try_send(message);
        assert!(!result.is_error, "{}", result.error);
        result
    }

    pub fn batch(&self, messages: Vec<QueueMessage>) -> QueueMessagesBatchResponse {
        let batch = QueueMessagesBatchRequest { batch_id: "batch".into(), messages };
        self.unary("SendQueueMessagesBatch", batch).unwrap()
    }

    #[track_caller]
    pub fn fill(&self, queue: &str, bodies: &[&str]) {
        assert!(!self.batch(bodies.iter().map(|body| message(queue, body)).collect()).have_errors);
    }

    pub fn receive(&self, asked: ReceiveQueueMessagesRequest) -> ReceiveQueueMessagesResponse {
        self.unary("ReceiveQueueMessages", asked).unwrap()
    }

    /// Waits for this many messages, and removes them.
    pub fn take(&self, queue: &str, count: i32) -> Vec<QueueMessage> {
        self.receive(receive(queue, count, 600)).messages
    }

    /// Removes what is there now.
    pub fn drain(&self, queue: &str) -> Vec<String> {
        summary(&self.receive(receive(queue, 1024, 0)).messages)
    }

    pub fn peek(&self, queue: &str) -> Vec<String> {
        let asked = ReceiveQueueMessagesRequest { is_peak: true, ..receive(queue, 1024, 0) };
        summary(&self.receive(asked).messages)
    }

    pub fn downstream(&self) -> Call<QueuesDownstreamResponse> {
        self.open("QueuesDownstream")
    }

    /// A `StreamQueueMessage` that holds the queue's next message.
    pub fn hold(&self, queue: &str) -> (Call<StreamQueueMessagesResponse>, QueueMessage) {
        let mut call = self.open::<StreamQueueMessagesResponse>("StreamQueueMessage");
        let message = call.ask(step(Step::ReceiveMessage, queue, 0)).message.unwrap();
        (call, message)
    }

    pub fn queues(&self, names: &str) -> Vec<QueueInfo> {
        let asked = QueuesInfoRequest { queue_name: names.into(), ..Default::default() };
        self.unary::<QueuesInfoResponse>("QueuesInfo", asked).unwrap().info.unwrap().queues
    }

    /// Waits until the queue has this many receives and open transactions.
    #[track_caller]
    pub fn await_receivers(&self, queue: &str, count: i64) {
        wait_until("the queue has its receivers", || {
            self.queues(queue).first().map(|info| info.subscribers) == Some(count)
        });
    }

    pub fn manage(&self, action: &str, kind: &str, name: &str) -> Response {
        let tags = [("channel_type", kind), ("channel", name), ("channel_search", name)];
        let tags = tags.map(|(key, value)| (key.into(), value.into())).into();
        self.request(Request { metadata: action.into(), tags, ..query(INTERNAL_CHANNEL, "") })
            .reply()
    }

    pub fn list(&self, kind: &str, search: &str) -> Vec<Value> {
        serde_json::from_slice(&self.manage("list-channels", kind, search).body).unwrap()
    }
}

impl Call<QueuesDownstreamResponse> {
    /// Waits until the requests so far have been carried out, and checks that none had a reply.
    #[track_caller]
    pub fn assert_quiet(&mut self) {
        assert_eq!(self.ask(QueuesDownstreamRequest::default()).error, "request unknown");
    }
}
