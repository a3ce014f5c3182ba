//! The services behind the one endpoint, and how each words a reply or a failure.

use bytes::Bytes;
use quick_xml::escape::escape;
use serde_json::json;

use super::{Answer, Failure};
use crate::faults::InjectedError;
use crate::query::reply;

/// An AWS service that the simulator answers for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Service {
    CloudTrail,
    CloudWatch,
    Ec2,
    Eks,
    Elb,
    Iam,
    Quotas,
    Route53,
    Ssm,
    Sts,
}

impl Service {
    /// The service's prefix in an IAM policy.
    pub fn name(self) -> &'static str {
        match self {
            Self::CloudTrail => "cloudtrail",
            Self::CloudWatch => "cloudwatch",
            Self::Ec2 => "ec2",
            Self::Eks => "eks",
            Self::Elb => "elasticloadbalancing",
            Self::Iam => "iam",
            Self::Quotas => "servicequotas",
            Self::Route53 => "route53",
            Self::Ssm => "ssm",
            Self::Sts => "sts",
        }
    }

    fn speaks_xml(self) -> bool {
        !matches!(self, Self::CloudTrail | Self::Eks | Self::Quotas | Self::Ssm)
    }

    pub fn throttled(self) -> Failure {
        match self {
            Self::Eks => Failure::new(429, "ThrottlingException", "Rate exceeded"),
            Self::Ec2 => Failure::new(503, "RequestLimitExceeded", "Request limit exceeded."),
            _ if self.speaks_xml() => Failure::new(400, "Throttling", "Rate exceeded"),
            _ => Failure::new(400, "ThrottlingException", "Rate exceeded"),
        }
    }

    fn denied(self, action: &str) -> Failure {
        let (status, code) = match self {
            Self::Eks => (403, "AccessDeniedException"),
            Self::Ec2 => (403, "UnauthorizedOperation"),
            _ if self.speaks_xml() => (403, "AccessDenied"),
            _ => (400, "AccessDeniedException"),
        };
        Failure::new(status, code, format!("User is not authorized to perform: {}:{action}", self.name()))
    }

    pub fn failure(self, injected_error: InjectedError, action: &str) -> Failure {
        match injected_error {
            InjectedError::Throttled => self.throttled(),
            InjectedError::Internal => Failure::new(500, "ServerException", "An internal error occurred"),
            InjectedError::Unavailable => {
                Failure::new(503, "ServiceUnavailableException", "Service is unavailable")
            }
            InjectedError::Denied => self.denied(action),
        }
    }

    pub fn respond(self, answer: Answer<String>) -> http::Response<Bytes> {
        let content_type = match self {
            Self::Eks => "application/json",
            _ if self.speaks_xml() => "text/xml",
            _ => "application/x-amz-json-1.1",
        };
        let Failure { status, code, message } = match answer {
            Ok(body) => return reply(200, content_type, body.into()),
            Err(failure) => failure,
        };
        let error = format!("<Error><Code>{code}</Code><Message>{}</Message></Error>", escape(&message));
        let body = match self {
            Self::Eks => json!({"message": message}).to_string(),
            Self::Ec2 => format!("<Response><Errors>{error}</Errors><RequestID>0</RequestID></Response>"),
            _ if self.speaks_xml() => {
                format!("<ErrorResponse>{error}<RequestId>0</RequestId></ErrorResponse>")
            }
            _ => json!({"__type": code, "message": message}).to_string(),
        };
        let mut response = reply(status, content_type, body.into());
        if self == Self::Eks {
            response.headers_mut().insert("x-amzn-errortype", http::HeaderValue::from_static(code));
        }
        response
    }
}
