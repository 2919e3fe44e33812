//! A replica's checkpoint, on its way to a member that has fallen behind.

use std::sync::Arc;
use std::time::Duration;

use weirmq_store::{ArrivingSegment, CheckpointCopy, Result, SegmentId};

use super::{Broker, Replica, blocking};
use crate::state::State;

/// A checkpoint whose segments stay on disk for as long as it is held.
#[derive(Clone)]
pub struct Image {
    pub checkpoint: Arc<CheckpointCopy>,
    _segments_in_use: Arc<()>,
}

impl Broker {
    pub(super) async fn image(&self) -> Result<Image> {
        // Taken first, so that it covers whichever checkpoint is read.
        let in_use = self.with(|engine, _| engine.housekeeping.segments_in_use.clone());
        let segments = self.0.segments.clone();
        let checkpoint = blocking(move || segments.checkpoint()).await?;
        Ok(Image { checkpoint: checkpoint.into(), _segments_in_use: in_use })
    }
}

impl Replica {
    /// The latest checkpoint.
    pub async fn image(&self) -> Result<Image> {
        self.broker.image().await
    }

    /// Gives a check for each of the image's segments, so that damage is not passed on.
    pub async fn checker(
        &self,
        image: &Image,
    ) -> Result<impl Fn(SegmentId) -> Result<()> + Clone + Send + use<>> {
        let state = self.restore(image.checkpoint.clone()).await?;
        let extents: Arc<[_]> = state.extents().into_iter().cloned().collect();
        let segments = self.broker.0.segments.clone();
        Ok(move |segment| {
            let from = extents.partition_point(|extent| extent.segment < segment);
            let mut within = extents[from..].iter().take_while(|extent| extent.segment == segment);
            within.try_for_each(|extent| segments.scan(extent, |_, _| Ok(())))
        })
    }

    pub async fn piece(&self, segment: SegmentId, at: u64, len: u64) -> Result<Vec<u8>> {
        let segments = self.broker.0.segments.clone();
        blocking(move || segments.piece(segment, at, len)).await
    }

    /// Makes ready for another node's checkpoint, and returns the segments of it that are not here.
    pub async fn expect(&self, checkpoint: CheckpointCopy) -> Result<(Image, Vec<SegmentId>)> {
        let checkpoint = Arc::new(checkpoint);
        let image = Image { checkpoint: checkpoint.clone(), _segments_in_use: Arc::default() };
        let keeper = self.keeper().await?;
        Ok((
            image,
            keeper.on_disk(move |checkpoints, _| checkpoints.expect(Some(&checkpoint))).await?,
        ))
    }

    /// Removes what has arrived for a checkpoint that was not adopted.
    pub async fn expect_nothing(&self) -> Result<()> {
        self.keeper().await?.on_disk(|checkpoints, _| checkpoints.expect(None)).await.map(drop)
    }

    pub async fn receive(&self, segment: SegmentId) -> Result<ArrivingSegment> {
        self.keeper().await?.on_disk(move |checkpoints, _| checkpoints.receive(segment)).await
    }

    /// Replaces everything with `image`, once its segments have arrived.
    pub async fn adopt(&self, image: Image) -> Result<()> {
        let checkpoint = image.checkpoint;
        let (index, note) = (checkpoint.index(), checkpoint.note().clone());
        let state = self.restore(checkpoint.clone()).await?;
        let mut keeper = self.keeper().await?;
        self.resign();
        let unused = loop {
            let checkpoint = checkpoint.clone();
            match keeper.on_disk(move |checkpoints, _| checkpoints.adopt(&checkpoint)).await {
                Err(error) if error.is_disk_full() && !self.broker.0.ended.is_cancelled() => {
                    if !keeper.on_disk(|checkpoints, _| checkpoints.spend_reserve()).await? {
                        tracing::error!("{error}; this node cannot catch up until there is room");
                        tokio::time::sleep(Duration::from_secs(1)).await;
                    }
                }
                outcome => break outcome?,
            }
        };
        let readers = self.broker.with(|engine, _| engine.start_from(state, index, note));
        keeper.retired.push_back((readers, unused));
        Ok(())
    }

    async fn restore(&self, checkpoint: Arc<CheckpointCopy>) -> Result<State> {
        let state = blocking(move || State::restore(&checkpoint.state)).await;
        state.ok_or_else(|| self.broker.0.segments.unintelligible_checkpoint())
    }
}
