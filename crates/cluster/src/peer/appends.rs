//! A connection that carries entries to a follower. Several requests may be on their way at once.

use std::io;
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use openraft::errors::RPCError;
use openraft::raft::{AppendEntriesRequest, AppendResult, StreamAppendError, StreamAppendResult};
use serde::{Deserialize, Serialize};
use tokio::io::{BufReader, ReadHalf, WriteHalf};
use tokio::sync::mpsc;

use super::network::{Target, unreachable};
use super::{Purpose, frame, within};
use crate::member::Member;
use crate::raft::{Entry, LogId, Types, Vote};
use crate::stored::{decode_entry, encode_entry};

type Connection = Box<dyn weirmq_wire::Stream>;
type Request = AppendEntriesRequest<Types>;

/// Requests that may await a reply. With their size, it bounds the memory of a catch-up.
const WINDOW: usize = 4;

#[derive(Deserialize, Serialize)]
struct Head {
    vote: Vote,
    previous: Option<LogId>,
    committed: Option<LogId>,
    held_by_all: Option<u64>,
    /// Each with its length in the body.
    entries: Vec<(LogId, usize)>,
}

fn encode(request: Request, held_by_all: Option<u64>) -> (Head, Vec<Bytes>) {
    let body: Vec<_> = request.entries.iter().map(encode_entry).collect();
    let ids = request.entries.iter().map(|entry| entry.log_id);
    let entries = ids.zip(body.iter().map(Bytes::len)).collect();
    let Request { vote, prev_log_id: previous, leader_commit: committed, .. } = request;
    (Head { vote, previous, committed, held_by_all, entries }, body)
}

fn decode(head: Head, mut body: Bytes) -> Option<Request> {
    let entry = |(id, len)| decode_entry(id, (len <= body.len()).then(|| body.split_to(len))?);
    let entries = head.entries.into_iter().map(entry).collect::<Option<Vec<Entry>>>()?;
    let Head { vote, previous: prev_log_id, committed: leader_commit, .. } = head;
    Some(Request { vote, prev_log_id, entries, leader_commit })
}

pub(super) struct Pipeline {
    reader: BufReader<ReadHalf<Connection>>,
    writer: WriteHalf<Connection>,
    /// Requests that were begun and have not been accepted.
    owed: AtomicUsize,
}

impl Pipeline {
    pub async fn open(target: &Target) -> io::Result<Self> {
        let (stream, lease) = target.open(Purpose::Appends).await?;
        target.network.known.lock().entry(target.id).or_default().lease = Some(lease);
        let (reader, writer) = tokio::io::split(stream);
        Ok(Self { reader: BufReader::new(reader), writer, owed: AtomicUsize::new(0) })
    }

    /// Whether it can be used again.
    pub fn is_in_step(&self) -> bool {
        self.owed.load(Ordering::Relaxed) == 0
    }

    pub fn run<'s>(
        &'s mut self,
        target: &'s Target,
        mut input: impl Stream<Item = Request> + Send + Unpin + 's,
        patience: Duration,
    ) -> BoxStream<'s, Result<AppendResult<Types>, RPCError<Types>>> {
        let Self { reader, writer, owed } = self;
        let (owed, (sent, awaited)) = (&*owed, mpsc::channel(WINDOW));
        let sending = async move {
            while let Ok(room) = sent.reserve().await
                && let Some(request) = input.next().await
            {
                owed.fetch_add(1, Ordering::Relaxed);
                room.send((request.vote, target.synced(request.vote)));
                let (head, body) = encode(request, *target.network.held_by_all.lock());
                if let Err(error) = within(patience, frame::send(writer, &head, &body)).await {
                    return Some(Err(error));
                }
            }
            None
        };
        let replies = stream::unfold(Some((reader, awaited)), move |state| async move {
            let (reader, mut awaited) = state?;
            let (vote, synced) = awaited.recv().await?;
            let reply = match within(patience, frame::reply(reader)).await {
                Ok(reply) => target.weigh(reply, vote, synced).await,
                Err(error) => Err(error),
            };
            let accepted = matches!(reply, Ok(Ok(_)));
            owed.fetch_sub(accepted.into(), Ordering::Relaxed);
            Some((reply, accepted.then_some((reader, awaited))))
        });
        stream::select(replies, stream::once(sending).filter_map(std::future::ready))
            .map(|reply| Ok(reply.map_err(unreachable)?.map_err(Into::into)))
            .boxed()
    }
}

impl Target {
    /// The last index that it has told the leader with this vote that it has synced.
    fn synced(&self, vote: Vote) -> Option<u64> {
        let (told, index) = self.network.known.lock().get(&self.id)?.synced?;
        (told == vote).then_some(index)
    }

    /// A member that lacks what it had `synced` before the request left has lost data, perhaps to
    /// an old backup. Its vote may have gone back too, so it must not be topped up and trusted.
    async fn weigh(
        &self,
        reply: StreamAppendResult<Types>,
        vote: Vote,
        synced: Option<u64>,
    ) -> io::Result<StreamAppendResult<Types>> {
        match &reply {
            Ok(Some(matched)) => {
                let index = matched.index.max(self.synced(vote).unwrap_or_default());
                self.network.known.lock().entry(self.id).or_default().synced = Some((vote, index));
            }
            Err(StreamAppendError::Conflict(lacked)) if Some(lacked.index) <= synced => {
                self.open::<()>(Purpose::Rebuild).await?;
                return Err(io::Error::other("it has lost entries"));
            }
            _ => {}
        }
        Ok(reply)
    }
}

/// The follower's end.
pub(super) async fn take(member: &Member, stream: &mut Connection) -> io::Result<()> {
    frame::accept(stream, member.lease()).await?;
    let (reader, mut writer) = tokio::io::split(stream);
    let (requests, mut queue) = mpsc::channel(1);
    let reading = async move {
        let mut reader = BufReader::new(reader);
        loop {
            let (head, body) = frame::receive::<Head>(&mut reader).await?;
            *member.network.held_by_all.lock() = head.held_by_all;
            let request = decode(head, body).ok_or(io::Error::other("an entry is not valid"))?;
            if !request.entries.is_empty() {
                member.log.room().await;
                member.replica.room().await;
            }
            _ = requests.send(request).await;
        }
    };
    let answering = async {
        let mut replies =
            pin!(member.raft.stream_append(stream::poll_fn(move |cx| queue.poll_recv(cx))));
        while let Some(reply) = replies.next().await {
            let reply: StreamAppendResult<Types> =
                reply.map_err(io::Error::other)?.map_err(Into::into);
            frame::accept(&mut writer, reply).await?;
        }
        Ok(())
    };
    tokio::select! {
        biased;
        outcome = answering => outcome,
        outcome = reading => outcome,
    }
}
