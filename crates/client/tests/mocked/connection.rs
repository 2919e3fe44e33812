use std::sync::Arc;

use rustls::pki_types::PrivateKeyDer;
use tokio::io::AsyncWriteExt;
use weirmq_client::connection::connect;
use weirmq_client::{Compression, ConnectOptions, Consumer, ConsumerOptions, Producer, TlsOptions};

use crate::mock::{Node, next};

/// A node with a certificate for 127.0.0.1, and a file that holds it.
async fn secure_node() -> (Node, tempfile::NamedTempFile) {
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, issued.cert.pem()).unwrap();
    let key = PrivateKeyDer::Pkcs8(issued.signing_key.serialize_der().into());
    #[allow(deprecated, reason = "ring is the only provider built")]
    let config = rustls::ServerConfig::builder().with_no_client_auth();
    let config = config.with_single_cert(vec![issued.cert.der().clone()], key).unwrap();
    let node = Node::start().await;
    node.change(|state| state.tls = Some(Arc::new(config).into()));
    (node, file)
}

async fn failure(address: &str, options: ConnectOptions) -> String {
    connect(address, &options).await.err().expect("it connected").to_string()
}

#[tokio::test]
async fn tls_compression_and_auth_work_together() {
    let (node, root) = secure_node().await;
    node.change(|state| state.secret = Some("sesame"));
    for compression in [Compression::Snappy, Compression::Deflate(3)] {
        let connect = ConnectOptions {
            tls: Some(TlsOptions { root_ca_file: Some(root.path().into()), ..Default::default() }),
            compression: Some(compression),
            auth_secret: Some("sesame".into()),
            ..Default::default()
        };
        node.put("t", &["tea"]);
        let options = ConsumerOptions { connect, ..Default::default() };
        let consumer = Consumer::with_options(&node.address, "t", "c", options).unwrap();
        next(&consumer).await.finish();
        consumer.close().await;
    }
    assert_eq!(node.state().finished, ["tea", "tea"]);
}

#[tokio::test]
async fn an_unknown_certificate_is_refused_unless_checks_are_off() {
    let (node, _) = secure_node().await;
    let with = |insecure_skip_verify| ConnectOptions {
        tls: Some(TlsOptions { insecure_skip_verify, ..Default::default() }),
        ..Default::default()
    };
    assert!(failure(&node.address, with(false)).await.contains("certificate"));
    assert!(connect(&node.address, &with(true)).await.unwrap().reply.tls_v1);
}

#[tokio::test]
async fn a_secret_is_not_sent_in_clear_when_tls_was_asked_for() {
    let node = Node::start().await;
    node.change(|state| state.secret = Some("sesame"));
    let (tls, auth_secret) = (Some(TlsOptions::default()), Some("sesame".into()));
    let error = failure(&node.address, ConnectOptions { tls, auth_secret, ..Default::default() });
    assert!(error.await.contains("this node has none"));
    assert!(node.saw("AUTH").is_empty());
}

#[tokio::test]
async fn an_http_port_is_recognised() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let server = async {
        let (mut socket, _) = listener.accept().await.unwrap();
        socket.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").await.unwrap();
        socket
    };
    let (_socket, error) = tokio::join!(server, failure(&address, ConnectOptions::default()));
    assert!(error.contains("is this an HTTP or lookupd port?"), "{error}");
}

#[tokio::test]
async fn what_cannot_work_is_refused_at_once() {
    let node = Node::start().await;
    let error = |settings: &[&str]| {
        let mut options = ConsumerOptions::default();
        options.apply(settings).unwrap();
        Consumer::with_options(&node.address, "t", "c", options).err().unwrap().to_string()
    };
    assert!(error(&["tls_root_ca_file,no-such.pem"]).contains("no-such.pem"));
    assert!(error(&["tls_cert,c.pem"]).contains("both cert and key"));
    assert!(error(&["heartbeat_interval,-1"]).contains("needs heartbeats"));
    assert!(error(&["read_timeout,0"]).contains("read_timeout"));
    assert!(error(&["lookupd_poll_jitter,NaN"]).contains("lookupd_poll_jitter"));
    assert!(Producer::new("localhost").unwrap_err().to_string().contains("host:port"));
    assert!(Consumer::new(&node.address, "t\nCLS", "c").is_err());
}
