//! The allocator, and giving what it has spare back to the system.

use std::time::Duration;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// mimalloc returns freed memory only in the course of allocating more, so a node that falls quiet
/// would keep its peak. The broker goes on freeing for a while, so this looks more than once.
/// `activity` gives a number that changes while the node is busy.
pub async fn release_when_quiet(activity: impl Fn() -> u64) {
    let (mut last, mut quiet_seconds) = (None, 0u64);
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let index = Some(activity());
        quiet_seconds =
            if std::mem::replace(&mut last, index) == index { quiet_seconds + 1 } else { 0 };
        if matches!(quiet_seconds, 1..16) || quiet_seconds % 60 == 59 {
            mimalloc::collect(true);
        }
    }
}
