//! The cluster's certificate authority.

use std::sync::OnceLock;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

/// Made when first asked for, and different for every cluster.
#[derive(Default)]
pub struct Authority {
    issuer: OnceLock<CertifiedIssuer<'static, KeyPair>>,
    /// The PEM of a real API server's CA, which then stands in for ours.
    pub given: Option<String>,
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
        self.given.clone().map_or_else(|| Ok(self.issuer()?.pem()), Ok)
    }
}
