//! Weir's topics, channels, leases and timers.
