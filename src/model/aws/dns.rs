//! Host names, and Route 53's records for them.

use crate::ZoneId;

/// A DNS name, kept in lower case and without a final dot, so that equal names compare equal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub struct HostName(String);

impl HostName {
    pub fn new(text: &str) -> Self {
        let text = text.trim();
        Self(text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase())
    }

    /// The name that a record points at, without any `dualstack.` prefix, which names the same load balancer.
    pub fn of_target(text: &str) -> Self {
        let name = Self::new(text);
        name.0.strip_prefix("dualstack.").map(Self::new).unwrap_or(name)
    }

    /// The name itself, and then each domain above it.
    pub fn lineage(&self) -> impl Iterator<Item = Self> {
        let parent = |name: &Self| name.0.split_once('.').map(|(_, parent)| Self(parent.into()));
        std::iter::successors(Some(self.clone()), parent)
    }

    pub fn wildcard(&self) -> Self {
        Self(format!("*.{self}"))
    }

    /// Whether this names a load balancer: `NAME.REGION.elb.amazonaws.com`, or an NLB's form.
    pub fn is_balancer(&self) -> bool {
        self.within_aws().is_some_and(|name| name.ends_with(".elb")) || self.is_network_balancer()
    }

    /// Whether this names an NLB: `NAME.elb.REGION.amazonaws.com`.
    pub fn is_network_balancer(&self) -> bool {
        self.within_aws().is_some_and(|name| name.rsplit('.').nth(1) == Some("elb"))
    }

    fn within_aws(&self) -> Option<&str> {
        self.0.trim_end_matches(".cn").strip_suffix(".amazonaws.com")
    }
}

/// A Route 53 hosted zone.
#[derive(Clone, Debug)]
pub struct Zone {
    pub id: ZoneId,
    pub name: HostName,
    pub private: bool,
}

/// A record in a Route 53 hosted zone.
#[derive(Clone, Debug)]
pub struct DnsRecord {
    pub name: HostName,
    /// Such as `A`. Weighted and failover records share a name and a type.
    pub kind: String,
    /// What an alias or CNAME record points at. Other records' values are never read.
    pub target: Option<HostName>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_alias_matches_its_balancer_however_it_is_spelled() {
        let balancer = HostName::new("k8s-shop-1.eu-west-1.elb.amazonaws.com");
        assert_eq!(HostName::of_target("DualStack.K8s-Shop-1.eu-west-1.elb.amazonaws.com."), balancer);
        assert_eq!(HostName::of_target("dualstack-1.example.com").to_string(), "dualstack-1.example.com");
    }

    #[test]
    fn balancers_are_told_by_their_names() {
        let kind = |text| (HostName::new(text).is_balancer(), HostName::new(text).is_network_balancer());
        assert_eq!(kind("a-1.eu-west-1.elb.amazonaws.com"), (true, false));
        assert_eq!(kind("a-1.elb.cn-north-1.amazonaws.com.cn"), (true, true));
        assert_eq!(kind("d111.cloudfront.net"), (false, false));
        assert_eq!(kind("elb.example.com"), (false, false));
    }
}
