//! TLS settings, and the rustls configuration that they stand for.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms, ring};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::{Error, Result};

/// Files are PEM, and are read again for each connection, so a renewed certificate is picked up.
#[derive(Clone, Debug, Default)]
pub struct TlsOptions {
    /// The authorities to trust instead of the system's.
    pub root_ca_file: Option<PathBuf>,
    /// The client's certificate chain. Needs `key`.
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    /// Accepts any certificate, which gives no protection against an impostor.
    pub insecure_skip_verify: bool,
    pub min_version: TlsVersion,
    /// The name that the certificate must have. By default the address's host, and `localhost`
    /// for a unix socket.
    pub server_name: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TlsVersion {
    #[default]
    Tls12,
    Tls13,
}

impl TlsOptions {
    /// Reads the files and builds a configuration for rustls.
    pub fn client_config(&self) -> Result<ClientConfig> {
        let provider = provider();
        let algorithms = provider.signature_verification_algorithms;
        let versions = match self.min_version {
            TlsVersion::Tls12 => rustls::ALL_VERSIONS,
            TlsVersion::Tls13 => &[&rustls::version::TLS13],
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(versions)
            .expect("ring supports TLS 1.2 and 1.3");
        let builder = if self.insecure_skip_verify {
            builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyServer(algorithms)))
        } else {
            builder.with_root_certificates(self.roots()?)
        };
        match (&self.cert, &self.key) {
            (None, None) => Ok(builder.with_no_client_auth()),
            (Some(cert), Some(key)) => {
                let private = PrivateKeyDer::from_pem_file(key).map_err(|e| unusable(key, e))?;
                builder.with_client_auth_cert(certs(cert)?, private).map_err(|e| unusable(key, e))
            }
            _ => Err(Error::Invalid("a TLS client certificate needs both cert and key".into())),
        }
    }

    /// The name to expect of `host`, which is `None` for a unix socket.
    pub(crate) fn name_for(&self, host: Option<&str>) -> Result<ServerName<'static>> {
        let name = self.server_name.as_deref().or(host).unwrap_or("localhost");
        ServerName::try_from(name.to_owned())
            .map_err(|_| Error::Invalid(format!("{name:?} is not a TLS server name")))
    }

    fn roots(&self) -> Result<RootCertStore> {
        let mut roots = RootCertStore::empty();
        if let Some(file) = &self.root_ca_file {
            for cert in certs(file)? {
                roots.add(cert).map_err(|e| unusable(file, e))?;
            }
        } else {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        Ok(roots)
    }
}

/// For an HTTP client that is not meant to use TLS, which spares it reading the system's roots.
pub(crate) fn trusting_nobody() -> ClientConfig {
    ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect("ring supports TLS 1.2 and 1.3")
        .with_root_certificates(RootCertStore::empty())
        .with_no_client_auth()
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds with only cc")]
fn provider() -> Arc<crypto::CryptoProvider> {
    Arc::new(ring::default_provider())
}

fn certs(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_file_iter(file)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .and_then(|certs| if certs.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(certs) })
        .map_err(|e| unusable(file, e))
}

fn unusable(file: &Path, cause: impl Display) -> Error {
    Error::Invalid(format!("cannot use {} for TLS: {cause}", file.display()))
}

/// Takes any certificate, but still requires the server to hold its key.
#[derive(Debug)]
struct AnyServer(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyServer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, cert, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, cert, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
