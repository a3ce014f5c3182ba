//! A client for a few read-only calls to EC2, SSM and CloudTrail, whose SDK crates take many minutes
//! to build. It runs on the SDK's own runtime, so endpoints, retries and timeouts are the same.

use aws_config::{BehaviorVersion, SdkConfig};
use aws_sigv4::http_request::SigningSettings;
use aws_smithy_runtime::client::orchestrator::operation::Operation;
use aws_smithy_runtime::client::retries::classifiers::{
    HttpStatusCodeClassifier, ModeledAsRetryableClassifier, TransientErrorClassifier,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse, OrchestratorError};
use aws_smithy_types::body::SdkBody;
use aws_smithy_types::error::metadata::{ErrorMetadata, ProvideErrorMetadata};
use aws_smithy_types::retry::{ErrorKind, ProvideErrorKind, RetryConfig};
use aws_types::service_config::ServiceConfigKey;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Signer;
use super::error::{failed, incomplete, kind_of};
use super::signer::unsignable;
use crate::model::{Failure, FailureKind};

pub struct Service {
    /// As in `AWS_ENDPOINT_URL_<ID>`.
    pub id: &'static str,
    /// The host prefix, signing name and IAM prefix.
    pub name: &'static str,
    /// The JSON protocol's target prefix, or the query protocol's API version.
    pub dialect: &'static str,
}

pub struct SmallClient {
    pub config: SdkConfig,
    pub signer: Signer,
}

impl SmallClient {
    pub async fn json<T: DeserializeOwned>(
        &self,
        service: &Service,
        action: &str,
        input: &impl Serialize,
    ) -> Result<T, Failure> {
        let call = format!("{}:{action}", service.name);
        let request = http::Request::builder()
            .header("content-type", "application/x-amz-json-1.1")
            .header("x-amz-target", format!("{}.{action}", service.dialect));
        let body = serde_json::to_vec(input).map_err(|error| unsignable(&call, &error))?;
        let reply = self.post(service, &call, request, body).await?;
        serde_json::from_slice(&reply).map_err(|_| incomplete(&call, "JSON"))
    }

    pub async fn query<T: DeserializeOwned>(
        &self,
        service: &Service,
        action: &str,
        input: &[(String, &str)],
    ) -> Result<T, Failure> {
        let call = format!("{}:{action}", service.name);
        let request = http::Request::builder().header("content-type", "application/x-www-form-urlencoded");
        let body = form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("Action", action), ("Version", service.dialect)])
            .extend_pairs(input)
            .finish();
        let reply = self.post(service, &call, request, body.into_bytes()).await?;
        quick_xml::de::from_reader(reply.as_slice()).map_err(|_| incomplete(&call, "XML"))
    }

    fn endpoint(&self, service: &Service) -> String {
        let key = ServiceConfigKey::builder()
            .service_id(service.id)
            .env("AWS_ENDPOINT_URL")
            .profile("endpoint_url")
            .build();
        let configured =
            key.ok().zip(self.config.service_config()).and_then(|(key, settings)| settings.load_config(key));
        let configured = configured.or_else(|| self.config.endpoint_url().map(String::from));
        configured
            .unwrap_or_else(|| format!("https://{}", self.signer.host(service.name)))
            .trim_end_matches('/')
            .into()
    }

    async fn post(
        &self,
        service: &Service,
        call: &str,
        request: http::request::Builder,
        body: Vec<u8>,
    ) -> Result<Vec<u8>, Failure> {
        let endpoint = self.endpoint(service);
        let request = request
            .method("POST")
            .uri(format!("{endpoint}/"))
            .header("content-length", body.len())
            .body(body);
        let mut request = request.map_err(|error| unsignable(call, &error))?;
        self.signer.sign(call, service.name, SigningSettings::default(), &mut request).await?;
        // The runtime puts the endpoint back in front.
        *request.uri_mut() = http::Uri::from_static("/");

        let mut operation = Operation::builder()
            .service_name(service.name)
            .operation_name(call.to_owned())
            .behavior_version(BehaviorVersion::latest())
            .endpoint_url(&endpoint)
            .no_auth()
            .standard_retry(self.config.retry_config().unwrap_or(&RetryConfig::disabled()))
            .retry_classifier(HttpStatusCodeClassifier::default())
            .retry_classifier(ModeledAsRetryableClassifier::<Refusal>::new())
            .retry_classifier(TransientErrorClassifier::<Refusal>::new());
        if let Some(timeouts) = self.config.timeout_config() {
            operation = operation.timeout_config(timeouts.clone());
        }
        if let Some(client) = self.config.http_client() {
            operation = operation.http_client(client);
        }
        let operation = operation
            .serializer(|request: http::Request<Vec<u8>>| {
                Ok(HttpRequest::try_from(request.map(SdkBody::from))?)
            })
            .deserializer(read_reply)
            .build();
        operation.invoke(request).await.map_err(failed(call))
    }
}

fn read_reply(reply: &HttpResponse) -> Result<Vec<u8>, OrchestratorError<Refusal>> {
    let body = reply.body().bytes().unwrap_or_default();
    if reply.status().is_success() {
        return Ok(body.to_vec());
    }
    let from_xml = || quick_xml::de::from_reader::<_, XmlErrors>(body).ok().map(|reply| reply.errors.error);
    let ErrorBody { code, message } = serde_json::from_slice(body).ok().or_else(from_xml).unwrap_or_default();
    let code = code.rsplit('#').next().unwrap_or_default();
    let transient = kind_of(reply.status().as_u16(), code, &message) == FailureKind::Transient;
    let metadata = ErrorMetadata::builder().code(code).message(message).build();
    Err(OrchestratorError::operation(Refusal { metadata, transient }))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ErrorBody {
    #[serde(rename = "__type", alias = "Code")]
    code: String,
    #[serde(alias = "Message")]
    message: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct XmlErrors {
    errors: XmlError,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct XmlError {
    error: ErrorBody,
}

#[derive(Debug, thiserror::Error)]
#[error("{metadata}")]
struct Refusal {
    metadata: ErrorMetadata,
    transient: bool,
}

impl ProvideErrorMetadata for Refusal {
    fn meta(&self) -> &ErrorMetadata {
        &self.metadata
    }
}

impl ProvideErrorKind for Refusal {
    fn retryable_error_kind(&self) -> Option<ErrorKind> {
        self.transient.then_some(ErrorKind::ThrottlingError)
    }

    fn code(&self) -> Option<&str> {
        self.metadata.code()
    }
}
