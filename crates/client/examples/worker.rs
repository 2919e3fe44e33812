//! Prints each event. Send one with `cargo run --example publish`.

use weirmq_client::{Envelope, Worker};

#[tokio::main]
async fn main() -> weirmq_client::Result<()> {
    Worker::new("printer")
        .job(|event: Envelope, _| async move {
            println!("{} sent {}", event.source, event.payload.unwrap_or_default());
            Ok(())
        })
        .run()
        .await?;
    Ok(())
}
