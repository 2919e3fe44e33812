use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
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

    /// Starts a broker with the server's certificate and these other flags.
    pub fn serve(&self, flags: &[&str]) -> super::Weir {
        let (cert, key, ca) =
            (self.path("server.pem"), self.path("server.key"), self.path("ca.pem"));
        let own = ["--tls-cert", &cert, "--tls-key", &key, "--tls-root-ca-file", &ca];
        super::Weir::with(&[&own, flags].concat())
    }
}
