//! NSQ's protocols, served from Weir's engine.
