//! AWS's partitions, which share no endpoint and no ARN.

/// An AWS partition, such as `aws`, `aws-cn` or `aws-us-gov`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Partition {
    /// As in an ARN.
    pub name: &'static str,
    pub domain: &'static str,
    /// The signing region for global services such as Route 53.
    pub home: &'static str,
}

impl Partition {
    pub fn of(region: &str) -> Self {
        const OTHERS: [[&str; 4]; 7] = [
            ["cn-", "aws-cn", "amazonaws.com.cn", "cn-northwest-1"],
            ["eusc-", "aws-eusc", "amazonaws.eu", "eusc-de-east-1"],
            ["us-gov-", "aws-us-gov", "amazonaws.com", "us-gov-west-1"],
            ["us-iso-", "aws-iso", "c2s.ic.gov", "us-iso-east-1"],
            ["us-isob-", "aws-iso-b", "sc2s.sgov.gov", "us-isob-east-1"],
            ["eu-isoe-", "aws-iso-e", "cloud.adc-e.uk", "eu-isoe-west-1"],
            ["us-isof-", "aws-iso-f", "csp.hci.ic.gov", "us-isof-south-1"],
        ];
        let other = OTHERS.into_iter().find(|[prefix, ..]| region.starts_with(*prefix));
        let [_, name, domain, home] = other.unwrap_or(["", "aws", "amazonaws.com", "us-east-1"]);
        Self { name, domain, home }
    }
}
