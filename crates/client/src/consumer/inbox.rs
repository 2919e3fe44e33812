//! Messages that have arrived and that nobody has taken yet.

use std::collections::VecDeque;
use std::pin::pin;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Message;

#[derive(Default)]
pub(super) struct Inbox {
    state: Mutex<State>,
    arrival: Notify,
}

#[derive(Default)]
struct State {
    messages: VecDeque<Message>,
    closed: bool,
    /// A receiver has been woken and has not looked yet, so there is no need to wake another.
    waking: bool,
}

impl Inbox {
    pub fn len(&self) -> usize {
        self.state.lock().messages.len()
    }

    /// Empties `batch`. Once closed it drops the messages, which gives them back.
    pub fn put(&self, batch: &mut Vec<Message>) {
        let mut state = self.state.lock();
        if !state.closed {
            state.messages.extend(batch.drain(..));
            state.waking = true;
        }
        drop(state);
        batch.clear();
        self.arrival.notify_one();
    }

    /// Waits for messages and lets `take` have some. `None` once closed and empty.
    pub async fn take<T>(&self, take: impl FnOnce(&mut VecDeque<Message>) -> T) -> Option<T> {
        tokio::task::coop::consume_budget().await;
        let mut arrival = pin!(None);
        loop {
            {
                let mut state = self.state.lock();
                state.waking &= arrival.is_none();
                if !state.messages.is_empty() {
                    let taken = take(&mut state.messages);
                    // This receiver may be away for long, so the rest is offered to another.
                    if !state.messages.is_empty() && !std::mem::replace(&mut state.waking, true) {
                        drop(state);
                        self.arrival.notify_one();
                    }
                    return Some(taken);
                }
                if state.closed {
                    return None;
                }
                arrival.set(Some(self.arrival.notified()));
                arrival.as_mut().as_pin_mut()?.enable();
            }
            arrival.as_mut().as_pin_mut()?.await;
        }
    }

    pub fn close(&self) {
        self.state.lock().closed = true;
        self.arrival.notify_waiters();
    }

    /// Drops the messages that `unwanted` picks, which gives them back.
    pub fn remove(&self, unwanted: impl Fn(&Message) -> bool) {
        self.state.lock().messages.retain(|message| !unwanted(message));
    }
}
