//! The server's side of TLS.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ProtocolVersion, ServerConfig, version};
use tokio_rustls::TlsAcceptor;
use weirmq_wire::Stream;
use x509_parser::parse_x509_certificate;

use crate::client_cert::ClientCertificates;

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(5);

/// The files are PEM.
pub struct TlsSettings<'a> {
    pub cert: &'a Path,
    pub key: &'a Path,
    pub client_auth: ClientAuth<'a>,
    pub allow_tls12: bool,
}

pub enum ClientAuth<'a> {
    None,
    /// Clients must show a certificate, whoever issued it.
    Any,
    /// Clients must show a certificate from an authority in this file.
    IssuedBy(&'a Path),
}

#[derive(Debug, thiserror::Error)]
#[error("cannot use {path} as {role}: {why}")]
pub struct TlsError {
    path: PathBuf,
    role: &'static str,
    why: String,
}

/// What a handshake settled.
#[derive(Clone, Debug, Default)]
pub struct TlsSession {
    /// Such as `TLS1.3`.
    pub version: &'static str,
    /// By its IANA name.
    pub cipher_suite: String,
    /// Of the client's certificate; empty without one.
    pub common_name: String,
}

#[derive(Clone)]
pub struct Tls(TlsAcceptor);

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds with only cc")]
pub fn crypto_provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

type Cause = Box<dyn std::error::Error>;

fn using<T>(
    path: &Path,
    role: &'static str,
    read: impl FnOnce(&[u8]) -> Result<T, Cause>,
) -> Result<T, TlsError> {
    let text = std::fs::read(path).map_err(Cause::from);
    text.and_then(|text| read(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text)))
        .map_err(|why| TlsError { path: path.into(), role, why: why.to_string() })
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, Cause> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>()?;
    if found.is_empty() { Err("it holds no PEM certificate".into()) } else { Ok(found) }
}

impl Tls {
    pub fn new(settings: &TlsSettings<'_>) -> Result<Self, TlsError> {
        let provider = Arc::new(crypto_provider());
        let clients = match settings.client_auth {
            ClientAuth::None => rustls::server::WebPkiClientVerifier::no_client_auth(),
            ClientAuth::Any => Arc::new(ClientCertificates::any(&provider)),
            ClientAuth::IssuedBy(path) => using(path, "TLS certificate authorities", |pem| {
                Ok(Arc::new(ClientCertificates::issued_by(certificates(pem)?, &provider)?))
            })?,
        };
        let (public_key, chain) = using(settings.cert, "a TLS certificate", |pem| {
            let chain = certificates(pem)?;
            Ok((parse_x509_certificate(&chain[0])?.1.public_key().raw.to_vec(), chain))
        })?;
        using(settings.key, "a TLS private key", |pem| {
            let key =
                provider.key_provider.load_private_key(PrivateKeyDer::from_pem_slice(pem)?)?;
            if key.public_key().is_some_and(|own| *own != *public_key) {
                return Err(format!("it is not the key of {}", settings.cert.display()).into());
            }
            let versions = [&version::TLS13, &version::TLS12];
            let config = ServerConfig::builder_with_provider(provider)
                .with_protocol_versions(&versions[..1 + usize::from(settings.allow_tls12)])?
                .with_client_cert_verifier(clients)
                .with_cert_resolver(Arc::new(SingleCertAndKey::from(CertifiedKey::new(
                    chain, key,
                ))));
            Ok(Self(Arc::new(config).into()))
        })
    }

    /// The same, naming this application protocol in the handshake.
    pub fn offering(&self, protocol: &[u8]) -> Self {
        let mut config = ServerConfig::clone(self.0.config());
        config.alpn_protocols = vec![protocol.into()];
        Self(Arc::new(config).into())
    }

    pub async fn accept(
        &self,
        stream: Box<dyn Stream>,
    ) -> io::Result<(Box<dyn Stream>, TlsSession)> {
        // Boxed so that a connection's task does not carry room for a handshake all its life.
        let stream =
            tokio::time::timeout(HANDSHAKE_LIMIT, Box::pin(self.0.accept(stream))).await??;
        let tls = stream.get_ref().1;
        let suite = tls.negotiated_cipher_suite().and_then(|suite| suite.suite().as_str());
        let common_name = tls.peer_certificates().and_then(|chain| {
            let (_, certificate) = parse_x509_certificate(chain.first()?).ok()?;
            Some(certificate.subject().iter_common_name().last()?.as_str().ok()?.to_owned())
        });
        let session = TlsSession {
            version: match tls.protocol_version() {
                Some(ProtocolVersion::TLSv1_2) => "TLS1.2",
                _ => "TLS1.3",
            },
            cipher_suite: suite.unwrap_or_default().replace("TLS13_", "TLS_"),
            common_name: common_name.unwrap_or_default(),
        };
        Ok((Box::new(stream), session))
    }
}
