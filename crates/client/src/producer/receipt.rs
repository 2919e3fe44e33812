//! The answer to a publish, shared by all the messages that were batched together.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use crate::{Error, Result};

/// Resolves when a node has confirmed the publish, or it has failed for good.
///
/// The publish goes ahead whether or not this is awaited.
pub struct Receipt {
    outcome: Arc<Outcome>,
    /// The publish's place in its batch.
    index: usize,
    /// Its place among the wakers, once polled.
    slot: Option<usize>,
}

#[derive(Default)]
pub(super) struct Outcome(Mutex<State>);

#[derive(Default)]
struct State {
    done: bool,
    /// Why all that has no entry in `singles` failed.
    error: Option<Error>,
    /// Answers to single members of a batch that was taken apart, in order.
    singles: Vec<Result<()>>,
    wakers: Vec<Waker>,
}

impl Outcome {
    pub fn receipt(self: &Arc<Self>, index: usize) -> Receipt {
        Receipt { outcome: self.clone(), index, slot: None }
    }

    /// Answers the next member alone.
    pub fn answer_one(&self, result: Result<()>) {
        self.0.lock().singles.push(result);
    }

    /// Answers all the members that are left.
    pub fn answer_rest(&self, result: Result<()>) {
        let mut state = self.0.lock();
        (state.done, state.error) = (true, result.err());
        let wakers = std::mem::take(&mut state.wakers);
        drop(state);
        wakers.into_iter().for_each(Waker::wake);
    }
}

impl Future for Receipt {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let Self { outcome, index, slot } = self.get_mut();
        let mut state = outcome.0.lock();
        if state.done {
            let rest = || state.error.clone().map_or(Ok(()), Err);
            return Poll::Ready(state.singles.get(*index).cloned().unwrap_or_else(rest));
        }
        if let Some(slot) = *slot {
            state.wakers[slot].clone_from(cx.waker());
        } else {
            *slot = Some(state.wakers.len());
            state.wakers.push(cx.waker().clone());
        }
        Poll::Pending
    }
}
