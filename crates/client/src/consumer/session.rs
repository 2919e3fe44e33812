//! What one connection shares with the messages that came over it: which are held, and the
//! commands waiting to be sent.
//!
//! Invariant: each held message has one slot, freed exactly once, so it gets one FIN or REQ.

use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use parking_lot::Mutex;
use tokio::sync::Notify;
use weirmq_wire::nsq::{ID_LEN, command};

use super::{Control, Message};
use crate::link::Delivery;

/// Nodes shorten a delay to their own limit, but refuse a number that overflows.
const MAX_DELAY: Duration = Duration::from_hours(365 * 24);

pub(super) struct Session {
    pub address: String,
    pub control: Arc<Control>,
    /// The node's `max-rdy-count`.
    pub max_ready: usize,
    /// Wakes the connection's task when there are commands.
    pub wake: Notify,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    commands: BytesMut,
    slots: Vec<Option<Held>>,
    free: Vec<usize>,
    ready: usize,
    received: u64,
}

struct Held {
    id: [u8; ID_LEN],
    /// It has been here since the last round of touches.
    old: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Load {
    pub ready: usize,
    pub held: usize,
    pub received: u64,
}

impl Session {
    pub fn new(address: &str, control: Arc<Control>, max_ready: usize) -> Arc<Self> {
        let (wake, state) = Default::default();
        Arc::new(Self { address: address.into(), control, max_ready, wake, state })
    }

    pub fn load(&self) -> Load {
        let state = self.state.lock();
        Load { ready: state.ready, held: state.held(), received: state.received }
    }

    /// Turns `deliveries` into held messages, appended to `messages`.
    pub fn hold(self: &Arc<Self>, deliveries: &mut Vec<Delivery>, messages: &mut Vec<Message>) {
        let mut state = self.state.lock();
        state.received += deliveries.len() as u64;
        messages.extend(deliveries.drain(..).map(|delivery| {
            let slot = state.free.pop().unwrap_or_else(|| {
                state.slots.push(None);
                state.slots.len() - 1
            });
            state.slots[slot] = Some(Held { id: delivery.id, old: false });
            Message { delivery, session: self.clone(), slot: Some(slot) }
        }));
    }

    pub fn settle(&self, slot: usize, requeue: Option<Duration>) {
        let mut hands_over = false;
        self.command(|state| {
            let Some(Held { id, .. }) = state.slots.get_mut(slot).and_then(Option::take) else {
                return;
            };
            state.free.push(slot);
            hands_over = state.held() == state.ready;
            match requeue {
                None => command::finish(&mut state.commands, &id),
                Some(delay) => command::requeue(&mut state.commands, &id, delay.min(MAX_DELAY)),
            }
        });
        // It held more than its share until now, and another node may be waiting for the room.
        if hands_over {
            self.control.review.notify_one();
        }
    }

    pub fn touch(&self, id: &[u8; ID_LEN]) {
        self.command(|state| {
            // No slots means the connection is gone, and nothing would ever take the command.
            if !state.slots.is_empty() {
                command::touch(&mut state.commands, id);
            }
        });
    }

    /// Touches what was already held at the previous call.
    pub fn touch_old(&self) {
        self.command(|state| {
            for held in state.slots.iter_mut().flatten() {
                if std::mem::replace(&mut held.old, true) {
                    command::touch(&mut state.commands, &held.id);
                }
            }
        });
    }

    pub fn set_ready(&self, ready: usize) {
        self.command(|state| {
            if std::mem::replace(&mut state.ready, ready) != ready {
                command::ready(&mut state.commands, ready);
            }
        });
    }

    /// Moves the waiting commands to `out`, and returns how many messages remain held.
    pub fn take_commands(&self, out: &mut BytesMut) -> usize {
        let mut state = self.state.lock();
        out.extend_from_slice(&state.commands);
        state.commands.clear();
        state.held()
    }

    /// Requeues all that is held, for the last time: settling does nothing from now on.
    pub fn abandon(&self, out: &mut BytesMut) {
        let state = std::mem::take(&mut *self.state.lock());
        out.extend_from_slice(&state.commands);
        for held in state.slots.iter().flatten() {
            command::requeue(out, &held.id, Duration::ZERO);
        }
    }

    #[inline]
    fn command(&self, write: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        let was_idle = state.commands.is_empty();
        write(&mut state);
        let wake = was_idle && !state.commands.is_empty();
        drop(state);
        if wake {
            self.wake.notify_one();
        }
    }
}

impl State {
    fn held(&self) -> usize {
        self.slots.len() - self.free.len()
    }
}
