//! The broker as NSQ's clients and operators meet it.

#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

#[test]
fn smoke() {
    let mut weir = support::Weir::start();
    weir.publish("t", "a");
    weir.restart();
    assert_eq!(weir.subscribe("t", "c", 1).consume(1), ["a"]);
    assert!(weir.terminate().success());
}
