//! JWT authentication.

use jsonwebtoken::{Algorithm, EncodingKey, Header};
use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256, PKCS_ECDSA_P384_SHA384};
use serde_json::{Value, json};

use crate::client::*;

fn guarded(key: &str, algorithm: &str) -> Weir {
    let mut weir = Weir::stopped("weir", &["--kubemq-jwt-algorithm", algorithm]);
    let path = weir.scratch.path().join("key");
    std::fs::write(&path, key).unwrap();
    weir.flags.push(format!("--kubemq-jwt-key={}", path.display()));
    weir
}

fn sign(algorithm: Algorithm, secret: &str, claims: Value) -> String {
    let key = EncodingKey::from_secret(secret.as_bytes()).unwrap();
    jsonwebtoken::encode(&Header::new(algorithm), &claims, &key).unwrap()
}

fn admits(client: &mut Client, token: &str) -> bool {
    client.token = Some(token.into());
    let refusal = client.unary::<Empty>("SendEvent", event("a", "x")).err();
    refusal
        .inspect(|status| assert_eq!((status.code, number(&status.text)), (UNAUTHENTICATED, 421)))
        .is_none()
}

#[test]
fn only_ping_and_health_need_no_token() {
    let weir = guarded("secret", "HS256").started();
    let client = Client::new(&weir);
    for method in ["Ping", "grpc.health.v1.Health/Check"] {
        client.unary::<Empty>(method, Empty {}).unwrap();
    }
    let methods = "SendEvent SendEventsStream SubscribeToEvents SubscribeToRequests SendRequest \
        SendResponse SendQueueMessage SendQueueMessagesBatch ReceiveQueueMessages QueuesInfo \
        AckAllQueueMessages StreamQueueMessage QueuesUpstream QueuesDownstream \
        grpc.reflection.v1.ServerReflection/ServerReflectionInfo";
    for method in methods.split(' ') {
        assert_eq!(client.open::<Empty>(method).end().code, UNAUTHENTICATED, "{method}");
    }
}

#[test]
fn a_token_must_be_signed_as_configured_and_in_date() {
    let weir = guarded("\u{feff}secret \r\n\t\r\n", "HS256").started();
    let (client, now) = (&mut Client::new(&weir), unix_nanos() / 1_000_000_000);
    let good = |claims| sign(Algorithm::HS256, "secret", claims);
    for (token, admitted) in [
        (good(json!({"aud": "any"})), true),
        (format!("Bearer {}", good(json!({"exp": now + 600}))), true),
        (good(json!({"exp": now - 5})), false),
        (good(json!({"nbf": now + 600})), false),
        (sign(Algorithm::HS256, "other", json!({})), false),
        (sign(Algorithm::HS512, "secret", json!({})), false),
        // Its algorithm is `none`.
        ("eyJhbGciOiJub25lIn0.e30.".into(), false),
        (String::new(), false),
    ] {
        assert_eq!(admits(client, &token), admitted, "{token}");
    }
    let brief = good(json!({"exp": unix_nanos() / 1_000_000_000 + 1}));
    assert!(admits(client, &brief));
    wait_until("the same connection is refused", || !admits(client, &brief));
}

#[test]
fn a_key_that_could_admit_nobody_or_anybody_is_refused_at_start_up() {
    let [p256, p384] = [&PKCS_ECDSA_P256_SHA256, &PKCS_ECDSA_P384_SHA384]
        .map(|kind| KeyPair::generate_for(kind).unwrap());
    for (key, algorithm, cause) in [
        (" \n".into(), "HS256", "it is empty"),
        (p256.public_key_pem(), "HS256", "it is a PEM key"),
        (p256.serialize_pem(), "ES256", "it is a private key"),
        (p256.public_key_pem(), "RS256", "not a PEM public key for RS256"),
        (p256.public_key_pem(), "ES384", "not a PEM public key for ES384"),
        (p384.public_key_pem(), "ES256", "not a PEM public key for ES256"),
    ] {
        let mut weir = guarded(&key, algorithm);
        assert_eq!(weir.try_restart().unwrap_err().code(), Some(1));
        assert!(weir.log().contains(cause), "{cause}");
    }
    for (pair, algorithm) in [(p256, Algorithm::ES256), (p384, Algorithm::ES384)] {
        let weir = guarded(&pair.public_key_pem(), &format!("{algorithm:?}")).started();
        let key = EncodingKey::from_ec_pem(pair.serialize_pem().as_bytes()).unwrap();
        let token = jsonwebtoken::encode(&Header::new(algorithm), &json!({}), &key).unwrap();
        assert!(admits(&mut Client::new(&weir), &token));
    }
}
