//! Takes the certificates that Go takes and that rustls, which is made for the web, does not.

use std::io;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube::Config;
use kube::client::ConfigExt;
use kube::config::AuthInfo;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, InconsistentKeys, OtherError,
    RootCertStore, SignatureScheme,
};
use secrecy::ExposeSecret;

use super::{failed_login, unusable};
use crate::Error;

pub fn client_config(config: &Config) -> Result<ClientConfig, Error> {
    // Of the user's certificates, kube sees only one that a plugin gives.
    let mut bare = config.clone();
    bare.auth_info = AuthInfo { exec: config.auth_info.exec.clone(), ..AuthInfo::default() };
    let mut tls = bare.rustls_client_config().map_err(|error| failed_login(error, config))?;
    if let Some(identity) = identity(&config.auth_info)? {
        tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
    }
    // In a pod, kube's own verifier stays, because it follows a rotation of the authority.
    if let Some(bundle) = &config.root_cert
        && config.root_cert_file.is_none()
        && !config.accept_invalid_certs
    {
        tls.dangerous().set_certificate_verifier(Arc::new(Verifier::new(bundle)?));
    }
    Ok(tls)
}

fn identity(user: &AuthInfo) -> Result<Option<CertifiedKey>, Error> {
    let data = user.client_certificate_data.as_deref();
    let Some(chain) = load("client-certificate", data, user.client_certificate.as_deref())? else {
        return Ok(None);
    };
    let chain: Vec<_> = CertificateDer::pem_slice_iter(&chain).map_while(Result::ok).collect();
    if chain.is_empty() {
        return Err(unusable("the client-certificate holds no PEM certificate"));
    }
    let data = user.client_key_data.as_ref().map(ExposeSecret::expose_secret);
    let key = load("client-key", data, user.client_key.as_deref())?
        .ok_or_else(|| unusable("there is a client-certificate but no client-key"))?;
    let key = PrivateKeyDer::from_pem_slice(&key)
        .map_err(|_| unusable("the client-key holds no unencrypted PEM key"))?;
    let key = any_supported_type(&key).map_err(|_| {
        unusable("the client-key is not RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519")
    })?;
    let identity = CertifiedKey::new(chain, key);
    // rustls cannot parse an X.509 v1 certificate to compare the keys, so that one is sent as it is.
    if identity.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
        return Err(unusable("the client-key does not belong to the client-certificate"));
    }
    Ok(Some(identity))
}

/// An error quotes neither the data nor the path, in case a key was put there by mistake.
fn load(field: &str, data: Option<&str>, path: Option<&str>) -> Result<Option<Vec<u8>>, Error> {
    if let Some(data) = data {
        let pem = BASE64_STANDARD.decode(data.split_ascii_whitespace().collect::<String>());
        return pem.map(Some).map_err(|_| unusable(format!("{field}-data is not padded base64")));
    }
    let pem = path.map(std::fs::read).transpose();
    pem.map_err(|cause| unusable(format!("cannot read the {field} file: {cause}")))
}

/// Also trusts a server whose very certificate is in the bundle, whoever has issued it.
#[derive(Debug)]
struct Verifier {
    bundle: Vec<Vec<u8>>,
    web: Arc<WebPkiServerVerifier>,
}

impl Verifier {
    fn new(bundle: &[Vec<u8>]) -> Result<Self, Error> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(bundle.iter().map(|der| der.as_slice().into()));
        #[allow(deprecated, reason = "the default provider is the one that kube uses too")]
        let web = WebPkiServerVerifier::builder(Arc::new(roots))
            .build()
            .map_err(|_| unusable("the certificate-authority holds no PEM certificate"))?;
        Ok(Self { bundle: bundle.to_vec(), web })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let verdict = self.web.verify_server_cert(certificate, intermediates, name, ocsp, now);
        let Err(rustls::Error::InvalidCertificate(fault)) = &verdict else {
            return verdict;
        };
        let is_authority = matches!(fault, CertificateError::Other(other)
            if other.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity));
        // webpki comes to either of these faults only after it has checked the dates.
        if (is_authority || *fault == CertificateError::UnknownIssuer)
            && self.bundle.iter().any(|der| der == certificate.as_ref())
        {
            verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
            return Ok(ServerCertVerified::assertion());
        }
        if is_authority {
            let cause =
                "its certificate is marked as a CA, but is not in the certificate-authority";
            return Err(rustls::Error::Other(OtherError(Arc::new(io::Error::other(cause)))));
        }
        verdict
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.web.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.web.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.web.supported_verify_schemes()
    }
}
