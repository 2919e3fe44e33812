//! Weir's journal, segments and checkpoints.
