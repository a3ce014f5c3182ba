//! An HTTP client of the real API server, for where a kubectl process per request would cost too much.

use std::fs;
use std::path::Path;
use std::time::Duration;

use http::Method;
use serde_json::Value;

use crate::control_plane::ControlPlane;
use crate::onlooker::text;

pub struct Server {
    pub url: String,
    /// In PEM.
    pub authority: Vec<u8>,
    pub client: reqwest::Client,
    token: String,
}

impl Server {
    pub fn of(plane: &ControlPlane, limit: Duration) -> Self {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let path = plane.kubeconfig();
        let kubeconfig: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        let cluster = &kubeconfig["clusters"][0]["cluster"];
        let authority =
            fs::read(Path::new(&path).with_file_name(text(&cluster["certificate-authority"]))).unwrap();
        let trusted = [reqwest::Certificate::from_pem(&authority).unwrap()];
        let client =
            reqwest::Client::builder().no_proxy().timeout(limit).tls_certs_only(trusted).build().unwrap();
        let token = text(&kubeconfig["users"][0]["user"]["token"]).into();
        Self { url: text(&cluster["server"]).into(), authority, client, token }
    }

    pub fn request(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url)).bearer_auth(&self.token)
    }
}
