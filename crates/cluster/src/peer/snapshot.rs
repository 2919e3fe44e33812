//! Sending a checkpoint to a member that the log no longer reaches. Only the segments that it lacks
//! are sent, a piece at a time, so a transfer that was broken off or overtaken is not done again.

use std::io;
use std::time::Duration;

use openraft::raft::SnapshotResponse;
use weirmq_engine::{Image, blocking};
use weirmq_store::{CheckpointCopy, SegmentId};
use weirmq_wire::Stream;

use super::network::Target;
use super::{Purpose, frame, within};
use crate::machine;
use crate::member::Member;
use crate::raft::{Types, Vote};

const PIECE: u64 = 1 << 20;
/// For any one step, in leases. Some steps sync a segment, or wait for a checkpoint.
const PATIENCE: u32 = 30;

fn pieces(len: u64) -> impl Iterator<Item = (u64, u64)> {
    (0..len).step_by(PIECE as usize).map(move |at| (at, PIECE.min(len - at)))
}

pub(super) async fn send(
    target: &Target,
    vote: Vote,
    image: Image,
) -> io::Result<SnapshotResponse<Types>> {
    let (network, patience) = (&target.network, PATIENCE * target.network.lease);
    let failed = |error: weirmq_store::Error| match error.is_damage() {
        true => {
            network.damage.send_replace(Some(error.to_string()));
            io::Error::other(error)
        }
        false => network.faults.raise(error),
    };
    let (mut stream, ()) = target.open(Purpose::Snapshot(vote)).await?;
    within(patience, frame::send(&mut stream, &(), &[image.checkpoint.encode().into()])).await?;
    let lacking: Vec<u64> = within(patience, frame::reply(&mut stream)).await?;
    let check = network.replica.checker(&image).await.map_err(failed)?;
    for segment in lacking.into_iter().map(SegmentId) {
        let check = check.clone();
        blocking(move || check(segment)).await.map_err(failed)?;
        for (at, len) in pieces(image.checkpoint.segments().get(&segment).copied().unwrap_or(0)) {
            let piece = network.replica.piece(segment, at, len).await.map_err(failed)?;
            within(patience, frame::send(&mut stream, &(), &[piece.into()])).await?;
        }
    }
    within(patience, frame::reply(&mut stream)).await
}

/// The other end.
pub(super) async fn take(
    member: &Member,
    stream: &mut Box<dyn Stream>,
    vote: Vote,
) -> io::Result<()> {
    let (replica, patience): (_, Duration) = (&member.replica, PATIENCE * member.lease());
    let failed = |error: weirmq_store::Error| match error.is_disk_full() {
        true => {
            tracing::error!("cannot catch up with the group: {error}");
            io::Error::other(error)
        }
        false => member.faults.raise(error),
    };
    let invalid = || io::Error::other("a checkpoint is not valid");
    let _only_one = member.receiving.try_lock().map_err(|_| io::Error::other("it is busy"))?;
    frame::accept(stream, ()).await?;
    let ((), checkpoint) = within(patience, frame::receive(stream)).await?;
    let checkpoint = CheckpointCopy::decode(&checkpoint).ok_or_else(invalid)?;
    let (image, lacking) = replica.expect(checkpoint).await.map_err(failed)?;
    let lengths = image.checkpoint.segments();
    if !lacking.is_empty() {
        let size: u64 = lacking.iter().map(|segment| lengths[segment]).sum();
        tracing::info!("catching up: {} MiB of messages to copy", size.div_ceil(1 << 20));
    }
    frame::accept(stream, lacking.iter().map(|segment| segment.0).collect::<Vec<_>>()).await?;
    for segment in lacking {
        let mut arriving = replica.receive(segment).await.map_err(failed)?;
        for (_, len) in pieces(lengths[&segment]) {
            let ((), piece) = within(patience, frame::receive(stream)).await?;
            if piece.len() as u64 != len {
                return Err(invalid());
            }
            let add = move || arriving.add(&piece).map(|()| arriving);
            arriving = blocking(add).await.map_err(failed)?;
        }
        blocking(move || arriving.finish()).await.map_err(failed)?;
    }
    let snapshot = machine::snapshot(image).ok_or_else(invalid)?;
    let reply = member.raft.install_full_snapshot(vote, snapshot).await;
    replica.expect_nothing().await.map_err(failed)?;
    frame::accept(stream, reply.map_err(io::Error::other)?).await
}
