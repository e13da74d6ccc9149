//! Decides which servers' certificates are trusted.

use std::sync::Arc;

use headcount_core::Failure;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::client::{WebPkiServerVerifier, verify_server_name};
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};

pub fn certificates(pem: &str) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect()
}

/// Trusts what `ca` has in PEM form, or else the system's CAs.
pub fn client(ca: Option<&str>, skip_verify: bool) -> Result<ClientConfig, Failure> {
    match ca {
        _ if skip_verify => unverified(),
        Some(pem) => trusting(certificates(pem), None),
        None => trusting(rustls_native_certs::load_native_certs().certs, None),
    }
}

/// Trusts a server whose certificate is one of `trusted`, or was issued by one.
pub fn trusting(trusted: Vec<CertificateDer<'static>>, client_cert: Option<&str>) -> Result<ClientConfig, Failure> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.iter().cloned());
    let issuers = WebPkiServerVerifier::builder_with_provider(roots.into(), aws_lc_rs::default_provider().into())
        .build()
        .map_err(|_| Failure::refused("there is no certificate to trust; set ca_file to one in PEM form"))?;
    config(Arc::new(Pinning { pinned: trusted, issuers }), client_cert)
}

/// Encrypts, and takes any server for the right one.
pub fn unverified() -> Result<ClientConfig, Failure> {
    config(Arc::new(Unverified), None)
}

fn config(verifier: Arc<dyn ServerCertVerifier>, client_cert: Option<&str>) -> Result<ClientConfig, Failure> {
    let builder = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .map_err(Failure::refused)?
        .dangerous()
        .with_custom_certificate_verifier(verifier);
    let Some(pem) = client_cert else { return Ok(builder.with_no_client_auth()) };
    let unusable = || Failure::refused("client_cert cannot be read; give a certificate and its key in PEM form");
    let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).map_err(|_| unusable())?;
    builder.with_client_auth_cert(certificates(pem), key).map_err(|_| unusable())
}

/// OpenSSL marks a self-signed certificate as a CA's, and the usual checks refuse such a one from a server.
#[derive(Debug)]
struct Pinning {
    pinned: Vec<CertificateDer<'static>>,
    issuers: Arc<WebPkiServerVerifier>,
}

impl ServerCertVerifier for Pinning {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let verdict = self.issuers.verify_server_cert(certificate, intermediates, name, ocsp, now);
        // The dates are checked first, so any other error means that they are good.
        let is_out_of_date = matches!(
            verdict,
            Err(Error::InvalidCertificate(
                CertificateError::Expired
                    | CertificateError::ExpiredContext { .. }
                    | CertificateError::NotValidYet
                    | CertificateError::NotValidYetContext { .. }
            ))
        );
        if verdict.is_ok() || is_out_of_date || !self.pinned.contains(certificate) {
            return verdict;
        }
        match verify_server_name(&ParsedCertificate::try_from(certificate)?, name) {
            // One that names no host is known by the pin alone.
            Err(Error::InvalidCertificate(CertificateError::NotValidForNameContext { presented, .. }))
                if presented.is_empty() =>
            {
                Ok(ServerCertVerified::assertion())
            }
            named => named.map(|()| ServerCertVerified::assertion()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.issuers.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.issuers.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.issuers.supported_verify_schemes()
    }
}

#[derive(Debug)]
struct Unverified;

impl ServerCertVerifier for Unverified {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        aws_lc_rs::default_provider().signature_verification_algorithms.supported_schemes()
    }
}

/// Whether a failed handshake's cause is a certificate that nobody has vouched for.
pub fn is_untrusted(cause: &str) -> bool {
    cause.contains("UnknownIssuer") || cause.contains("CaUsedAsEndEntity")
}
