//! The cluster's certificate authority.

use std::error::Error;
use std::sync::{Arc, OnceLock};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;

/// The cluster's certificate authority. Its key is generated on first use, and differs for every cluster.
#[derive(Default)]
pub struct Authority {
    issuer: OnceLock<CertifiedIssuer<'static, KeyPair>>,
}

impl Authority {
    fn issuer(&self) -> Result<&CertifiedIssuer<'static, KeyPair>, rcgen::Error> {
        if let Some(issuer) = self.issuer.get() {
            return Ok(issuer);
        }
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "kubernetes");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
        Ok(self.issuer.get_or_init(|| issuer))
    }

    pub fn pem(&self) -> Result<String, rcgen::Error> {
        Ok(self.issuer()?.pem())
    }

    /// The CA's PEM, and TLS settings with a certificate from it for the loopback address.
    pub fn for_loopback(&self) -> Result<(String, Arc<ServerConfig>), Box<dyn Error + Send + Sync>> {
        let (issuer, key) = (self.issuer()?, KeyPair::generate()?);
        let certificate =
            CertificateParams::new(["127.0.0.1".into(), "localhost".into()])?.signed_by(&key, issuer)?;
        let config =
            ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
                .with_safe_default_protocol_versions()?
                .with_no_client_auth()
                .with_single_cert(
                    vec![certificate.into()],
                    PrivateKeyDer::Pkcs8(key.serialize_der().into()),
                )?;
        Ok((issuer.pem(), Arc::new(config)))
    }
}
