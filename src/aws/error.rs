//! From AWS's many errors to the few things that one can do about them.

use std::error::Error;

use aws_credential_types::provider::error::CredentialsError;
use aws_smithy_runtime_api::client::orchestrator::HttpResponse;
use aws_smithy_runtime_api::client::result::{ConnectorError, SdkError};
use aws_smithy_types::error::metadata::{ErrorMetadata, ProvideErrorMetadata};

use crate::model::{Failure, FailureKind, cause_chain};

/// For `map_err`.
pub fn failed<E>(call: &str) -> impl FnOnce(SdkError<E, HttpResponse>) -> Failure
where
    E: Error + ProvideErrorMetadata + 'static,
{
    move |error| {
        if let SdkError::ServiceError(reply) = &error {
            let (status, code) = (reply.raw().status().as_u16(), reply.err().code().unwrap_or_default());
            let message = reply.err().message().unwrap_or("no message");
            let label = if code.is_empty() { format!("HTTP {status}") } else { code.into() };
            return Failure::new(kind_of(status, code, message), call, format!("{message} ({label})"));
        }
        let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
        match causes.find(|cause| cause.is::<CredentialsError>() || cause.to_string().contains("identity")) {
            Some(cause) => no_credentials(call, cause),
            None => Failure::new(FailureKind::Transient, call, cause_chain(&error)),
        }
    }
}

pub fn no_credentials(call: &str, error: &(dyn Error + 'static)) -> Failure {
    let causes = || std::iter::successors(Some(error), |&cause| cause.source());
    let absent = |cause: &(dyn Error + 'static)| {
        matches!(cause.downcast_ref(), Some(CredentialsError::CredentialsNotLoaded(_)))
    };
    if causes().any(absent) {
        return Failure::new(FailureKind::Credentials, call, "no AWS credentials were found");
    }
    // STS or SSO being out of reach, or busy, is no reason to ask anyone to sign in again.
    let (may_pass, why) = match causes().find_map(|cause| cause.downcast_ref::<ErrorMetadata>()) {
        Some(reply) => {
            let (code, message) =
                (reply.code().unwrap_or("no code"), reply.message().unwrap_or("no message"));
            (kind_of(400, code, message) == FailureKind::Transient, format!("{message} ({code})"))
        }
        None => (causes().any(<dyn Error>::is::<ConnectorError>), cause_chain(error)),
    };
    let kind = if may_pass { FailureKind::Transient } else { FailureKind::Credentials };
    Failure::new(kind, call, format!("cannot get AWS credentials: {why}"))
}

pub fn kind_of(status: u16, code: &str, message: &str) -> FailureKind {
    match code.trim_end_matches("Exception") {
        // A signature that has expired was made before the machine slept, and the next one will do.
        "InvalidSignature" | "SignatureDoesNotMatch" if message.contains("Signature expired") => {
            FailureKind::Transient
        }
        "ExpiredToken"
        | "RequestExpired"
        | "InvalidClientTokenId"
        | "UnrecognizedClient"
        | "InvalidSignature"
        | "SignatureDoesNotMatch"
        | "AuthFailure"
        | "MissingAuthenticationToken" => FailureKind::Credentials,
        "Throttling" | "TooManyRequests" | "RequestLimitExceeded" | "PriorRequestNotComplete" => {
            FailureKind::Transient
        }
        "AccessDenied" | "UnauthorizedOperation" => FailureKind::Denied,
        _ => match status {
            401 => FailureKind::Credentials,
            403 if message.contains("security token") => FailureKind::Credentials,
            403 => FailureKind::Denied,
            404 => FailureKind::NotFound,
            409 => FailureKind::Busy,
            408 | 429 | 500.. => FailureKind::Transient,
            _ => FailureKind::Refused,
        },
    }
}

/// Whether AWS answered with this error code, which `failed` puts last.
pub fn has_code(failure: &Failure, code: &str) -> bool {
    failure.message.ends_with(&format!("({code})"))
}

/// A reply that lacks something that AWS always sends.
pub fn incomplete(call: &str, what: &str) -> Failure {
    Failure::new(FailureKind::Transient, call, format!("the reply has no usable {what}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_provider_that_is_out_of_reach_may_come_back() {
        let kind = |error: CredentialsError| no_credentials("call", &error).kind;
        let reply = |code| CredentialsError::provider_error(ErrorMetadata::builder().code(code).build());
        let cut_off = CredentialsError::provider_error(ConnectorError::io("connection reset".into()));
        assert_eq!(kind(cut_off), FailureKind::Transient);
        assert_eq!(kind(reply("Throttling")), FailureKind::Transient);
        assert_eq!(kind(reply("AccessDenied")), FailureKind::Credentials);
    }

    #[test]
    fn the_code_counts_before_the_status() {
        assert_eq!(kind_of(403, "ExpiredTokenException", ""), FailureKind::Credentials);
        assert_eq!(kind_of(400, "AccessDeniedException", ""), FailureKind::Denied);
        assert_eq!(kind_of(400, "ThrottlingException", ""), FailureKind::Transient);
        assert_eq!(kind_of(409, "ResourceInUseException", ""), FailureKind::Busy);
        assert_eq!(kind_of(400, "InvalidStateException", ""), FailureKind::Refused);
        assert_eq!(kind_of(503, "", ""), FailureKind::Transient);
    }
}
