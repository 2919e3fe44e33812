use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use atomic_waker::AtomicWaker;

/// How the engine tells one task to come and look. It carries nothing, so it needs no queue.
#[derive(Clone, Debug, Default)]
pub struct Signal(Arc<(AtomicBool, AtomicWaker)>);

impl Signal {
    pub fn raise(&self) {
        let (raised, waker) = &*self.0;
        if !raised.swap(true, Ordering::AcqRel) {
            waker.wake();
        }
    }

    /// Lowers the signal, and says whether it was raised.
    pub fn take(&self) -> bool {
        self.0.0.swap(false, Ordering::AcqRel)
    }

    /// Whether this is the last handle, so that nobody can be waiting.
    pub(crate) fn is_abandoned(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }

    pub fn poll_take(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.0.1.register(cx.waker());
        if self.take() { Poll::Ready(()) } else { Poll::Pending }
    }

    pub async fn wait(&self) {
        std::future::poll_fn(|cx| self.poll_take(cx)).await;
    }
}
