//! TLS 1.3 between holders of one secret. The secret is the seed of an Ed25519 key, which both
//! sides present as a raw public key (RFC 7250), so there are no certificates to issue or renew.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use ring::hkdf;
use rustls::client::AlwaysResolvesClientRawPublicKeys;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::CertifiedKey;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, ServerConfig,
    SignatureScheme, version,
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};
use weirmq_wire::Stream;

/// Anyone who can connect sees the public key, and can test guesses against it at leisure.
const SHORTEST: usize = 32;
/// What comes before an Ed25519 seed in PKCS #8 (RFC 8410).
const PKCS8_START: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

pub struct Secret {
    connector: TlsConnector,
    acceptor: TlsAcceptor,
}

impl Secret {
    /// One secret a line. The first is presented and all are accepted, so that a group can change
    /// its secret a node at a time.
    pub fn parse(text: &str) -> Result<Self, String> {
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
        let secrets: Vec<_> = lines.filter(|line| !line.is_empty()).collect();
        if secrets.is_empty() || secrets.iter().any(|secret| secret.len() < SHORTEST) {
            return Err(format!(
                "a secret needs {SHORTEST} characters or more; make one with `openssl rand -hex 32`"
            ));
        }
        Self::new(&secrets).map_err(|error| error.to_string())
    }

    fn new(secrets: &[&str]) -> Result<Self, Error> {
        let provider = Arc::new(weirmq_access::crypto_provider());
        let keys: Vec<_> =
            secrets.iter().map(|secret| key(secret, &provider)).collect::<Result<_, _>>()?;
        let known = keys.iter().flat_map(|key| key.cert.clone()).collect();
        let peers = Arc::new(Peers { known, provider: provider.clone() });
        let mut client = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&version::TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(peers.clone())
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(
                keys[0].clone(),
            )));
        client.resumption = rustls::client::Resumption::disabled();
        let mut server = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&version::TLS13])?
            .with_client_cert_verifier(peers)
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(keys[0].clone())));
        server.send_tls13_tickets = 0;
        Ok(Self { connector: Arc::new(client).into(), acceptor: Arc::new(server).into() })
    }

    pub(super) async fn connect(&self, stream: TcpStream) -> io::Result<Box<dyn Stream>> {
        // The key says who it is. An address in place of a name is not sent.
        let connecting = self.connector.connect(Ipv4Addr::UNSPECIFIED.into(), stream);
        Ok(Box::new(connecting.await.map_err(mismatch)?))
    }

    pub(super) async fn accept(&self, stream: Box<dyn Stream>) -> io::Result<Box<dyn Stream>> {
        Ok(Box::new(self.acceptor.accept(stream).await.map_err(mismatch)?))
    }
}

fn mismatch(cause: io::Error) -> io::Error {
    io::Error::new(cause.kind(), format!("it did not show this group's secret ({cause})"))
}

fn key(secret: &str, provider: &CryptoProvider) -> Result<Arc<CertifiedKey>, Error> {
    let failed = || Error::General("no key can be made from the secret".into());
    let mut seed = [0; 32];
    let extracted = hkdf::Salt::new(hkdf::HKDF_SHA256, b"weir peer").extract(secret.as_bytes());
    let expanded = extracted.expand(&[], hkdf::HKDF_SHA256);
    expanded.and_then(|expanded| expanded.fill(&mut seed)).map_err(|_| failed())?;
    let private = PrivateKeyDer::Pkcs8([PKCS8_START, &seed].concat().into());
    let key = provider.key_provider.load_private_key(private)?;
    let public = key.public_key().ok_or_else(failed)?.to_vec();
    Ok(Arc::new(CertifiedKey::new(vec![public.into()], key)))
}

#[derive(Debug)]
struct Peers {
    known: Vec<CertificateDer<'static>>,
    provider: Arc<CryptoProvider>,
}

impl Peers {
    fn check(&self, key: &CertificateDer<'_>) -> Result<(), Error> {
        let is_known = self.known.iter().any(|known| known == key);
        is_known.then_some(()).ok_or(CertificateError::UnknownIssuer.into())
    }
}

/// The two verifier traits have these methods in common.
macro_rules! signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(rustls::PeerIncompatible::Tls12NotOfferedOrEnabled.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            key: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let algorithms = &self.provider.signature_verification_algorithms;
            verify_tls13_signature_with_raw_key(message, &key[..].into(), signature, algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for Peers {
    fn verify_server_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check(key).map(|()| ServerCertVerified::assertion())
    }

    signatures!();
}

impl ClientCertVerifier for Peers {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check(key).map(|()| ClientCertVerified::assertion())
    }

    signatures!();
}
