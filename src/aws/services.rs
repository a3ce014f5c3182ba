//! The services that the small client calls.

pub struct Api {
    /// As in `AWS_ENDPOINT_URL_<ID>`.
    pub id: &'static str,
    /// The host prefix and signing name.
    pub name: &'static str,
    /// The JSON protocol's target prefix, or else the API version.
    pub dialect: &'static str,
}

pub const CLOUDTRAIL: Api = Api {
    id: "CloudTrail",
    name: "cloudtrail",
    dialect: "com.amazonaws.cloudtrail.v20131101.CloudTrail_20131101",
};
pub const CLOUDWATCH: Api = Api { id: "CloudWatch", name: "monitoring", dialect: "2010-08-01" };
pub const EC2: Api = Api { id: "EC2", name: "ec2", dialect: "2016-11-15" };
pub const ELB: Api =
    Api { id: "Elastic Load Balancing v2", name: "elasticloadbalancing", dialect: "2015-12-01" };
pub const QUOTAS: Api =
    Api { id: "Service Quotas", name: "servicequotas", dialect: "ServiceQuotasV20190624" };
pub const ROUTE_53: Api = Api { id: "Route 53", name: "route53", dialect: "2013-04-01" };
pub const SSM: Api = Api { id: "SSM", name: "ssm", dialect: "AmazonSSM" };

impl Api {
    /// The action as an IAM policy spells it.
    pub fn permission(&self, action: &str) -> String {
        let prefix = if self.id == CLOUDWATCH.id { "cloudwatch" } else { self.name };
        format!("{prefix}:{action}")
    }

    /// The host and signing region of a service that has one endpoint for the whole partition.
    pub fn global_home(&self, region: &str) -> Option<(&'static str, &'static str)> {
        (self.id == ROUTE_53.id).then(|| match region {
            _ if region.starts_with("cn-") => ("route53.amazonaws.com.cn", "cn-northwest-1"),
            _ if region.starts_with("us-gov-") => ("route53.us-gov.amazonaws.com", "us-gov-west-1"),
            _ => ("route53.amazonaws.com", "us-east-1"),
        })
    }
}
