//! Checking clients' certificates.
//!
//! `openssl x509 -req` makes version 1 certificates unless it is given extensions. nsqd takes
//! those and rustls does not, so they are checked here: each must be in date and signed directly
//! by one of the authorities. They carry no extensions, so there is nothing else to check.

use std::sync::Arc;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore,
    SignatureScheme,
};
use x509_parser::prelude::{ASN1Time, X509Certificate, X509Version, parse_x509_certificate};

#[derive(Debug)]
pub(crate) struct ClientCertificates {
    algorithms: WebPkiSupportedAlgorithms,
    /// `None` if any issuer will do.
    authorities: Option<(Vec<CertificateDer<'static>>, Arc<dyn ClientCertVerifier>)>,
}

fn parse<'a>(der: &'a CertificateDer<'_>) -> Result<X509Certificate<'a>, Error> {
    Ok(parse_x509_certificate(der).map_err(|_| CertificateError::BadEncoding)?.1)
}

impl ClientCertificates {
    pub fn any(provider: &CryptoProvider) -> Self {
        Self { algorithms: provider.signature_verification_algorithms, authorities: None }
    }

    pub fn issued_by(
        authorities: Vec<CertificateDer<'static>>,
        provider: &Arc<CryptoProvider>,
    ) -> Result<Self, Box<dyn std::error::Error>> {
        let mut roots = RootCertStore::empty();
        authorities.iter().try_for_each(|authority| roots.add(authority.clone()))?;
        let chains = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        Ok(Self { authorities: Some((authorities, chains.build()?)), ..Self::any(provider) })
    }
}

fn public_key<'a>(cert: &'a CertificateDer<'_>) -> Result<SubjectPublicKeyInfoDer<'a>, Error> {
    Ok(parse(cert)?.tbs_certificate.subject_pki.raw.into())
}

impl ClientCertVerifier for ClientCertificates {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.authorities.as_ref().map_or(&[], |(_, chains)| chains.root_hint_subjects())
    }

    fn verify_client_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let Some((authorities, chains)) = &self.authorities else {
            return Ok(ClientCertVerified::assertion());
        };
        let client = parse(end_entity)?;
        if client.version() != X509Version::V1 {
            return chains.verify_client_cert(end_entity, intermediates, now);
        }
        let now = ASN1Time::from_timestamp(now.as_secs() as i64);
        if !now.is_ok_and(|now| client.validity().is_valid_at(now)) {
            return Err(CertificateError::Expired.into());
        }
        let weak = x509_parser::oid_registry::OID_PKCS1_SHA1WITHRSA;
        let issued = |authority: X509Certificate<'_>| {
            authority.subject() == client.issuer()
                && matches!(authority.name_constraints(), Ok(None))
                && client.signature_algorithm.algorithm != weak
                && client.verify_signature(Some(authority.public_key())).is_ok()
        };
        if authorities.iter().filter_map(|authority| parse(authority).ok()).any(issued) {
            Ok(ClientCertVerified::assertion())
        } else {
            Err(CertificateError::UnknownIssuer.into())
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(cert)?;
        let key = webpki::RawPublicKeyEntity::try_from(&key);
        let key = key.map_err(|_| CertificateError::BadEncoding)?;
        let schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        schemes
            .flat_map(|(_, algorithms)| *algorithms)
            .find_map(|&algorithm| {
                key.verify_signature(algorithm, message, signed.signature()).ok()
            })
            .map(|()| HandshakeSignatureValid::assertion())
            .ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(cert)?;
        rustls::crypto::verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
