//! Weir's command-line clients.
