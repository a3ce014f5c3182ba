//! Pseudonyms for names, assigned word by word.
//!
//! Kubernetes builds names from names: `shop` owns `shop-7d9f`, which owns `shop-7d9f-x2k4q`. Replacing each word
//! the same way everywhere preserves these links, and every selector, with no need to know about them.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use sha2::{Digest as _, Sha256};

/// Words that Kubernetes, AWS and the checks give a meaning to. They say nothing of a cluster's owner.
const PUBLIC_WORDS: &str = "\
    kube system public default node lease proxy coredns dns karpenter aws eks amazon vpc cni ebs efs csi k8s io sh \
    app name hostname arch os zone region instance type version managed by metadata component part of index topology \
    not ready unreachable unschedulable memory disk pid pressure network unavailable exclude from external load \
    balancers windows build out service uninitialized pod pods template hash controller revision rollouts statefulset \
    criticaladdonsonly tobedeletedbyclusterautoscaler deletioncandidateofclusterautoscaler cluster critical scheduler \
    fargate replicaset daemonset job nodeclaim nodepool nodes nodeclaims eviction binding nodegroup eksctl alpha \
    apps batch true false self manager argocd terraform opentofu ami subnet lt i mi role key alb nlb elb amazonaws com \
    al2023 bottlerocket linux x86 aarch64 arm64 amd64 standard nvidia neuron gpu server english core optimized \
    latest ingress nginx chroot docker dockershim sock var run lib log dev proc sys etc tmp \
    java openjdk eclipse temurin amazoncorretto tomcat npm yarn general purpose \
    restriction beta failure domain kubectl kustomize helm cloudprovider \
    ec2 compute internal dkr ecr eksbuild minimal pdb us eu ap east west north south central";

/// Domains under which only the vendor defines keys, so a key's name is safe to keep.
const CLOSED_DOMAINS: [&str; 6] =
    ["karpenter.sh", "k8s.aws", "eks.amazonaws.com", "aws.amazon.com", "ekslift.io", "nvidia.com"];
const OPEN_DOMAINS: [&str; 4] = ["kubernetes.io", "k8s.io", "csi.aws.com", "toolkit.fluxcd.io"];

/// A salted mapping from the words in a cluster's names to their replacements.
pub(super) struct Pseudonyms {
    /// Never stored, so that no list of likely names can be tried against the result.
    salt: [u8; 16],
    public: HashSet<String>,
    given: HashMap<String, String>,
    taken: HashSet<String>,
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty())
}

fn is_number(word: &str) -> bool {
    !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit())
}

/// What comes before one of `parents` in a domain, and that parent.
fn split_under<'a>(domain: &'a str, parents: &[&'static str]) -> Option<(&'a str, &'static str)> {
    parents.iter().find_map(|parent| {
        let before = domain.strip_suffix(parent).filter(|rest| rest.is_empty() || rest.ends_with('.'))?;
        Some((before, *parent))
    })
}

/// Whether the label's values are AWS's or Kubernetes' own: zones, instance types and the like.
pub(super) fn has_public_values(key: &str) -> bool {
    const SUBDOMAINS: [&str; 7] =
        ["", "topology.", "node.", "beta.", "failure-domain.beta.", "karpenter.", "topology.ebs."];
    const NAMES: [&str; 8] =
        ["zone-id", "region", "arch", "os", "capacity-type", "capacityType", "compute-type", "windows-build"];
    let Some((domain, name)) = key.split_once('/') else { return false };
    let is_known = split_under(domain, &CLOSED_DOMAINS)
        .or(split_under(domain, &OPEN_DOMAINS))
        .is_some_and(|(before, _)| SUBDOMAINS.contains(&before));
    is_known && (name == "zone" || name.starts_with("instance-") || NAMES.contains(&name))
}

impl Pseudonyms {
    /// The words of `public_names` are kept as they are, like `PUBLIC_WORDS`.
    pub fn new<'a>(public_names: impl Iterator<Item = &'a str>) -> Self {
        Self {
            salt: uuid::Uuid::new_v4().into_bytes(),
            public: public_names.flat_map(words).chain(words(PUBLIC_WORDS)).map(str::to_lowercase).collect(),
            given: HashMap::new(),
            taken: HashSet::new(),
        }
    }

    pub fn name(&mut self, text: &str) -> String {
        if let Ok(address) = text.parse::<IpAddr>() {
            return if address.is_unspecified() { text.into() } else { self.pseudonym(text) };
        }
        if text.starts_with("/aws/service/") {
            return text.into();
        }
        // Keep an ARN's partition, service and region.
        let public =
            if text.starts_with("arn:") { text.match_indices(':').nth(3).map_or(0, |(at, _)| at) } else { 0 };
        let (mut result, mut rest) = (text[..public].to_owned(), &text[public..]);
        while let Some(first) = rest.chars().next() {
            let end = rest.find(|letter: char| letter.is_alphanumeric() != first.is_alphanumeric());
            let (piece, after) = rest.split_at(address_at(rest).or(end).unwrap_or(rest.len()));
            if !first.is_alphanumeric() || self.is_public(piece) {
                result += piece;
            } else {
                result += &self.pseudonym(piece);
            }
            rest = after;
        }
        result
    }

    /// Anonymizes the key of a label, a taint or a resource.
    pub fn key(&mut self, key: &str) -> String {
        let Some((domain, name)) = key.split_once('/') else { return self.name(key) };
        // A subdomain may be anybody's, as in `example.com.node-restriction.kubernetes.io`.
        match (split_under(domain, &CLOSED_DOMAINS), split_under(domain, &OPEN_DOMAINS)) {
            (Some((before, parent)), _) => format!("{}{parent}/{name}", self.name(before)),
            (_, Some((before, parent))) => format!("{}{parent}/{}", self.name(before), self.name(name)),
            _ => self.name(key),
        }
    }

    /// `aws:///ZONE/INSTANCE` keeps its zone.
    pub fn provider_id(&mut self, id: &str) -> String {
        match id.strip_prefix("aws:///").and_then(|rest| rest.split_once('/')) {
            Some((zone, instance)) => format!("aws:///{zone}/{}", self.name(instance)),
            None => self.name(id),
        }
    }

    /// Ordinals, versions and durations are public too.
    fn is_public(&self, word: &str) -> bool {
        let is_duration = word.len() <= 8
            && word.ends_with(['h', 'm', 's'])
            && word.split_terminator(['h', 'm', 's']).all(is_number);
        is_number(word) && word.len() <= 4
            || word.strip_prefix('v').is_some_and(|version| is_number(version) && version.len() <= 8)
            || is_duration
            || self.public.contains(&word.to_lowercase())
    }

    /// An account id stays twelve digits and a resource id stays hexadecimal, so that a playbook can still name them.
    fn pseudonym(&mut self, word: &str) -> String {
        if let Some(given) = self.given.get(word) {
            return given.clone();
        }
        let (alphabet, length) = match word.len() {
            length if is_number(word) => (&b"123456789"[..], length),
            length @ 8.. if word.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
                (&b"0123456789abcdef"[..], length)
            }
            _ => (&b"bcdfghjklmnpqrstvwxz"[..], 6),
        };
        let mut attempt = 0_usize;
        loop {
            let hash = Sha256::digest([&self.salt[..], &attempt.to_be_bytes()[..], word.as_bytes()].concat());
            let letters = hash.iter().take(length + attempt / 8);
            let made: String =
                letters.map(|byte| char::from(alphabet[usize::from(*byte) % alphabet.len()])).collect();
            if !self.public.contains(&made) && self.taken.insert(made.clone()) {
                self.given.insert(word.into(), made.clone());
                return made;
            }
            attempt += 1;
        }
    }
}

/// The length of the address that `text` begins with: `10.0.1.17`, `ip-10-0-1-17`, or `10-0-1-17` before a dot.
/// Other numbers between hyphens may be ordinals.
fn address_at(text: &str) -> Option<usize> {
    let (start, rest) = (["ip-", "ec2-"].into_iter())
        .find_map(|start| Some((start.len(), text.strip_prefix(start)?)))
        .unwrap_or((0, text));
    let numbers: Vec<_> = rest.split(|letter: char| !letter.is_alphanumeric()).take(4).collect();
    if numbers.len() < 4 || !numbers.iter().all(|number| is_number(number)) {
        return None;
    }
    let (dotted, dashed) = (numbers.join("."), numbers.join("-"));
    let is_dashed =
        rest.strip_prefix(dashed.as_str()).is_some_and(|after| start > 0 || after.starts_with('.'));
    (is_dashed || rest.starts_with(&dotted)).then_some(start + dotted.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_built_from_another_stays_so() {
        let mut names = Pseudonyms::new(std::iter::empty());
        let set = names.name("orders-db");
        assert!(!set.contains("orders"), "{set}");
        assert_eq!(names.name("orders-db-12"), format!("{set}-12"));
        assert_eq!(names.name("kube-system"), "kube-system");
        assert_eq!(names.key("karpenter.sh/do-not-disrupt"), "karpenter.sh/do-not-disrupt");
        assert_eq!(names.key("node-role.kubernetes.io/orders-db"), format!("node-role.kubernetes.io/{set}"));
        assert_ne!(Pseudonyms::new(std::iter::empty()).name("orders-db"), set, "there is no salt");
    }

    #[test]
    fn a_subdomain_of_kubernetes_own_is_a_name_like_any_other() {
        let mut names = Pseudonyms::new(std::iter::empty());
        let key = names.key("acme.com.node-restriction.kubernetes.io/zone");
        assert!(!key.contains("acme") && key.ends_with(".com.node-restriction.kubernetes.io/zone"), "{key}");
        assert!(
            !has_public_values("acme.kubernetes.io/zone") && !has_public_values("app.kubernetes.io/zone")
        );
        for key in
            ["topology.ebs.csi.aws.com/zone", "karpenter.k8s.aws/instance-cpu", "beta.kubernetes.io/arch"]
        {
            assert!(has_public_values(key) && names.key(key) == key, "{key}");
        }
        assert_eq!(names.key("kustomize.toolkit.fluxcd.io/name"), "kustomize.toolkit.fluxcd.io/name");
    }

    #[test]
    fn addresses_and_accounts_go_and_keep_their_form() {
        let mut names = Pseudonyms::new(std::iter::empty());
        for text in [
            "ip-10-0-1-17.ec2.internal",
            "fargate-ip-10-0-1-17",
            "10.0.1.17",
            "10.0.1.17:5000/shop",
            "shop.10.0.1.17.nip.io",
            "shop-10-0-1-17.nip.io",
            "ec2-10-0-1-17.eu-west-1.compute.amazonaws.com",
        ] {
            assert!(!names.name(text).contains("17"), "{text}");
        }
        let arn = names.name("arn:aws:eks:eu-west-1:111122223333:cluster/orders");
        let account = arn.strip_prefix("arn:aws:eks:eu-west-1:").unwrap().split(':').next().unwrap();
        assert!(is_number(account) && account.len() == 12 && account != "111122223333", "{arn}");
    }
}
