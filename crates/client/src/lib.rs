//! Producer, consumer and worker library for Weir and NSQ.
