use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, SupportedProtocolVersion};
use tempfile::TempDir;

/// An authority (`ca.pem`), with `server` (for `localhost`) and `client` (named `ann`), each a
/// `.pem` and a `.key`.
pub struct Certs(TempDir);

impl Certs {
    pub fn generate() -> Self {
        let certs = Self(tempfile::tempdir().unwrap());
        let write = |name: &str, pem: String| std::fs::write(certs.path(name), pem).unwrap();
        let params = |name: &str| {
            let mut params = CertificateParams::new([name.to_owned()]).unwrap();
            params.distinguished_name.push(DnType::CommonName, name);
            params
        };
        let mut authority = params("authority");
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority =
            CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        write("ca.pem", authority.pem());
        for (file, name) in [("server", "localhost"), ("client", "ann")] {
            let key = KeyPair::generate().unwrap();
            write(&format!("{file}.pem"), params(name).signed_by(&key, &authority).unwrap().pem());
            write(&format!("{file}.key"), key.serialize_pem());
        }
        certs
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().into()
    }

    /// Trusts this authority, and shows the client's certificate from `own`.
    pub fn client(
        &self,
        own: Option<&Self>,
        tls: &'static SupportedProtocolVersion,
    ) -> Arc<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(self.path("ca.pem")).unwrap()).unwrap();
        let config = ClientConfig::builder_with_provider(weirmq_access::crypto_provider().into());
        let config = config.with_protocol_versions(&[tls]).unwrap().with_root_certificates(roots);
        Arc::new(match own {
            None => config.with_no_client_auth(),
            Some(own) => {
                let cert = CertificateDer::from_pem_file(own.path("client.pem")).unwrap();
                let key = PrivateKeyDer::from_pem_file(own.path("client.key")).unwrap();
                config.with_client_auth_cert(vec![cert], key).unwrap()
            }
        })
    }

    /// Starts a broker with the server's certificate and these other flags.
    pub fn serve(&self, flags: &[&str]) -> super::Weir {
        let (cert, key, ca) =
            (self.path("server.pem"), self.path("server.key"), self.path("ca.pem"));
        let own = ["--tls-cert", &cert, "--tls-key", &key, "--tls-root-ca-file", &ca];
        super::Weir::with(&[&own, flags].concat())
    }
}
