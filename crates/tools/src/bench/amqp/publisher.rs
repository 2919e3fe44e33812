//! A publisher that holds a window of unconfirmed messages, and writes only when it has to wait.

use std::collections::VecDeque;
use std::pin::pin;
use std::rc::Rc;

use anyhow::{Context, ensure};
use bytes::{BufMut, BytesMut};
use futures_util::FutureExt;
use weirmq_wire::amqp::{self, FRAME_OVERHEAD, Frame, Put, Reader, method};

use super::layout::{Layout, for_message};
use crate::amqp_link::{Broker, CHANNEL, FRAME_MAX, Link, method_in, unexpected};
use crate::bench::ledger::Ledger;
use crate::bench::run::{self, Batch, Run};

/// The flag for `delivery_mode`, and its value.
const PERSISTENT: &[u8] = &[0x10, 0, 2];
/// More than this would leave the processor's cache before it was written.
const MOST_UNSENT: usize = 256 << 10;

/// For each route, the method and header frames of a message.
pub fn heads(layout: &Layout, size: usize) -> Rc<[Box<[u8]>]> {
    let head = |key: &str| {
        let mut out = BytesMut::new();
        amqp::put_method(&mut out, CHANNEL, method::BASIC_PUBLISH, |out| {
            out.put_u16(0);
            out.put_short(layout.exchange());
            out.put_short(key);
            out.put_u8(0);
        });
        amqp::put_content_header(&mut out, CHANNEL, size, PERSISTENT);
        out[..].into()
    };
    layout.routes.iter().map(|route| head(&route.key)).collect()
}

pub struct Publisher {
    link: Link,
    run: Rc<Run>,
    heads: Rc<[Box<[u8]>]>,
    /// How many may be unconfirmed with room left for a batch.
    room_at: usize,
    window: Window,
    /// A body that takes several frames.
    whole: BytesMut,
}

impl Publisher {
    pub async fn connect(
        broker: &Broker,
        run: Rc<Run>,
        heads: Rc<[Box<[u8]>]>,
        window: usize,
    ) -> anyhow::Result<Self> {
        let mut link = broker.connect(32 << 10).await?;
        link.request(method::CONFIRM_SELECT, |out| out.put_u8(0)).await?;
        let room_at = window - run.load.batch;
        Ok(Self { link, run, heads, room_at, window: Window::default(), whole: BytesMut::new() })
    }

    async fn confirms_until(&mut self, unconfirmed: usize) -> anyhow::Result<()> {
        self.link.socket.send().await?;
        while self.window.unconfirmed > unconfirmed {
            self.link.socket.receive().await?;
            self.take_confirms()?;
        }
        Ok(())
    }

    fn take_confirms(&mut self) -> anyhow::Result<()> {
        let socket = &mut self.link.socket;
        let (mut ledger, now, mut parsed) = (self.run.ledger.borrow_mut(), self.run.now(), 0);
        while let Some(frame) = Frame::parse(&socket.input[parsed..], FRAME_MAX)? {
            parsed += frame.size();
            match method_in(frame)? {
                Some((method::BASIC_ACK, ack)) => self.window.confirm(ack, &mut ledger, now)?,
                Some((id, arguments)) => return Err(unexpected(id, arguments)),
                None => {}
            }
        }
        socket.discard(parsed);
        Ok(())
    }
}

impl run::Publisher for Publisher {
    const PIPELINED: bool = true;

    async fn publish(&mut self, batch: &Batch<'_>) -> anyhow::Result<()> {
        let (out, frame_max) = (&mut self.link.socket.output, self.link.frame_max);
        for index in 0..batch.count {
            let head = for_message(&self.heads, batch.sequence(index));
            out.extend_from_slice(head);
            if batch.size + FRAME_OVERHEAD <= frame_max {
                amqp::put_frame_head(out, amqp::BODY, CHANNEL, batch.size);
                batch.put_body(out, index);
                amqp::end_frame(out, None);
            } else {
                self.whole.clear();
                batch.put_body(&mut self.whole, index);
                amqp::put_body(out, CHANNEL, &self.whole, frame_max);
            }
        }
        self.window.add(batch.count, batch.sent());
        if self.window.unconfirmed > self.room_at || out.len() >= MOST_UNSENT {
            self.confirms_until(self.room_at).await?;
        }
        Ok(())
    }

    async fn meanwhile<T>(&mut self, wait: impl Future<Output = T>) -> anyhow::Result<T> {
        let mut wait = pin!(wait);
        if let Some(outcome) = wait.as_mut().now_or_never() {
            return Ok(outcome);
        }
        self.link.socket.send().await?;
        loop {
            tokio::select! {
                biased;
                received = self.link.socket.receive() => received?,
                outcome = &mut wait => return Ok(outcome),
            }
            self.take_confirms()?;
        }
    }

    async fn linger(&mut self, _: &Run) -> anyhow::Result<()> {
        self.confirms_until(0).await?;
        self.link.close().await
    }
}

/// The messages from the oldest unconfirmed one on. Confirms may come in any order.
#[derive(Default)]
struct Window {
    /// The tag before the first of `sent`.
    passed: u64,
    /// When each was sent, until it is confirmed.
    sent: VecDeque<Option<u64>>,
    unconfirmed: usize,
}

impl Window {
    fn add(&mut self, count: usize, sent: u64) {
        self.sent.extend(std::iter::repeat_n(Some(sent), count));
        self.unconfirmed += count;
    }

    fn confirm(
        &mut self,
        mut ack: Reader<'_>,
        ledger: &mut Ledger,
        now: u64,
    ) -> anyhow::Result<()> {
        let (tag, [multiple]) = (ack.u64()?, ack.flags()?);
        let last = tag.checked_sub(self.passed + 1).context("the broker confirmed twice")? as usize;
        ensure!(last < self.sent.len(), "the broker confirmed more than was published");
        let first = if multiple { 0 } else { last };
        let mut times = self.sent.range_mut(first..=last).filter_map(Option::take).peekable();
        while let Some(sent) = times.next() {
            let count = 1 + std::iter::from_fn(|| times.next_if_eq(&sent)).count();
            ledger.confirm(count as u64, now.saturating_sub(sent));
            self.unconfirmed -= count;
        }
        let done = self.sent.iter().take_while(|sent| sent.is_none()).count();
        self.sent.drain(..done);
        self.passed += done as u64;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_message_is_confirmed_once_in_whatever_order() {
        let (mut window, mut ledger) = (Window::default(), Ledger::new(1, 1));
        window.add(3, 100);
        window.add(3, 200);
        let mut confirm = |tag: u64, multiple: bool| {
            let ack = [&tag.to_be_bytes()[..], &[multiple.into()]].concat();
            window.confirm(Reader(&ack), &mut ledger, 1000).ok().map(|()| window.unconfirmed)
        };
        let acks = [(2, false), (5, false), (4, true), (3, false), (7, true), (6, false)];
        let left = acks.map(|(tag, multiple)| confirm(tag, multiple));
        assert_eq!(left, [Some(5), Some(4), Some(1), None, None, Some(0)]);
        assert_eq!((ledger.tally.confirmed, ledger.to_confirm.count_at(900)), (6, 3));
    }
}
