//! The server's side of TLS. Its files are read again when they change, at the next handshake.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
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
#[derive(Clone)]
pub struct TlsSettings {
    pub cert: PathBuf,
    pub key: PathBuf,
    pub client_auth: ClientAuth,
    pub allow_tls12: bool,
}

#[derive(Clone)]
pub enum ClientAuth {
    None,
    /// Clients must show a certificate, whoever issued it.
    Any,
    /// Clients must show a certificate from an authority in this file.
    IssuedBy(PathBuf),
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
pub struct Tls {
    files: Arc<(TlsSettings, Mutex<Loaded>)>,
    /// The application protocol to name in the handshake.
    protocol: Option<&'static [u8]>,
}

struct Loaded {
    /// Of the files when they were last tried.
    stamps: Vec<Option<Stamp>>,
    /// From the last that were good.
    config: Arc<ServerConfig>,
    /// When the certificate ends, in Unix seconds.
    expires: i64,
}

/// A file's inode, length and time of change.
type Stamp = (u64, u64, i64, i64);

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

impl TlsSettings {
    fn stamps(&self) -> Vec<Option<Stamp>> {
        let authorities = match &self.client_auth {
            ClientAuth::IssuedBy(path) => Some(path),
            _ => None,
        };
        let files = [&self.cert, &self.key].into_iter().chain(authorities).map(std::fs::metadata);
        files.map(|file| file.ok().map(|f| (f.ino(), f.len(), f.ctime(), f.ctime_nsec()))).collect()
    }
}

impl Loaded {
    fn read(settings: &TlsSettings) -> Result<Self, TlsError> {
        let stamps = settings.stamps();
        let provider = Arc::new(crypto_provider());
        let clients = match &settings.client_auth {
            ClientAuth::None => rustls::server::WebPkiClientVerifier::no_client_auth(),
            ClientAuth::Any => Arc::new(ClientCertificates::any(&provider)),
            ClientAuth::IssuedBy(path) => using(path, "TLS certificate authorities", |pem| {
                Ok(Arc::new(ClientCertificates::issued_by(certificates(pem)?, &provider)?))
            })?,
        };
        let (public_key, expires, chain) = using(&settings.cert, "a TLS certificate", |pem| {
            let chain = certificates(pem)?;
            let (_, own) = parse_x509_certificate(&chain[0])?;
            Ok((own.public_key().raw.to_vec(), own.validity().not_after.timestamp(), chain))
        })?;
        using(&settings.key, "a TLS private key", |pem| {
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
            Ok(Self { stamps, config: config.into(), expires })
        })
    }
}

impl Tls {
    pub fn new(settings: TlsSettings) -> Result<Self, TlsError> {
        let loaded = Loaded::read(&settings)?.into();
        Ok(Self { files: Arc::new((settings, loaded)), protocol: None })
    }

    /// The same, naming this application protocol in the handshake.
    pub fn offering(&self, protocol: &'static [u8]) -> Self {
        Self { protocol: Some(protocol), ..self.clone() }
    }

    /// Files that cannot be used, such as a certificate whose key is yet to come, change nothing.
    fn current(&self) -> parking_lot::MutexGuard<'_, Loaded> {
        let (settings, loaded) = &*self.files;
        let mut loaded = loaded.lock();
        let stamps = settings.stamps();
        if loaded.stamps != stamps {
            loaded.stamps = stamps;
            match Loaded::read(settings) {
                Ok(new) => {
                    *loaded = new;
                    tracing::info!("reloaded the certificate {}", settings.cert.display());
                }
                Err(why) => tracing::warn!("keeping the old certificate: {why}"),
            }
        }
        loaded
    }

    /// When the certificate ends, in Unix seconds.
    pub fn expires(&self) -> i64 {
        self.current().expires
    }

    fn acceptor(&self) -> TlsAcceptor {
        let mut config = self.current().config.clone();
        if let Some(protocol) = self.protocol {
            Arc::make_mut(&mut config).alpn_protocols = vec![protocol.into()];
        }
        config.into()
    }

    pub async fn accept(
        &self,
        stream: Box<dyn Stream>,
    ) -> io::Result<(Box<dyn Stream>, TlsSession)> {
        // Boxed so that a connection's task does not carry room for a handshake all its life.
        let stream =
            tokio::time::timeout(HANDSHAKE_LIMIT, Box::pin(self.acceptor().accept(stream)))
                .await??;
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
