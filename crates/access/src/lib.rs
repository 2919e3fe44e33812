//! Weir's listeners and TLS.
