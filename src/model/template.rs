//! What a workload's pod template says. Pods are too many to keep this of each.

use std::time::Duration;

use super::Release;

#[derive(Clone, Debug, Default)]
pub struct Template {
    pub containers: Vec<Container>,
    /// The pod has resources of its own, which its containers share.
    pub has_pod_resources: bool,
    pub has_no_grace: bool,
    pub node_volumes: Vec<NodeVolume>,
}

/// A volume whose contents are on the node, and do not follow a pod that moves.
#[derive(Clone, Debug, PartialEq)]
pub enum NodeVolume {
    /// An `emptyDir` on disk, or a generic ephemeral volume.
    Scratch(String),
    Host {
        path: String,
        holds_data: bool,
    },
    GitRepo(String),
}

#[derive(Clone, Debug, Default)]
pub struct Container {
    pub name: String,
    pub image: String,
    pub runtime: Option<Runtime>,
    /// A limit stands in for a missing request, as it does in a pod.
    pub millicpu_request: Option<u64>,
    pub mebibyte_request: Option<u64>,
    pub mebibyte_limit: Option<u64>,
    /// The initial delay of its readiness probe, if it has one.
    pub ready_after: Option<Duration>,
    /// How long its startup probe, or else its liveness probe, gives it to start.
    pub killed_after: Option<Duration>,
}

impl Container {
    /// The image with its registry, and without its tag or digest.
    pub fn repository(&self) -> &str {
        self.repository_and_tag().0
    }

    /// Whether the image's path ends so. Mirrors change only what comes before.
    pub fn is_image(&self, ending: &str) -> bool {
        self.repository().strip_suffix(ending).is_some_and(|rest| rest.is_empty() || rest.ends_with('/'))
    }

    pub fn release(&self) -> Option<Release> {
        self.repository_and_tag().1?.parse().ok()
    }

    fn repository_and_tag(&self) -> (&str, Option<&str>) {
        let named = self.image.split('@').next().unwrap_or_default();
        // A colon before the last slash belongs to the registry's port.
        match named.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')) {
            Some((repository, tag)) => (repository, Some(tag)),
            None => (named, None),
        }
    }
}

/// A guess, from the image, the command and the names of its variables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runtime {
    Jvm,
    NodeJs,
    Go,
}

/// Each runtime's programs and base images, and how its variables begin.
pub const RUNTIMES: [(Runtime, &[&str], &[&str]); 3] = [
    (
        Runtime::Jvm,
        &["java", "openjdk", "eclipse-temurin", "amazoncorretto", "tomcat"],
        &["JAVA_", "JDK_JAVA_", "JVM_", "SPRING_"],
    ),
    (Runtime::NodeJs, &["node", "npm", "yarn"], &["NODE_ENV", "NODE_OPTIONS"]),
    (Runtime::Go, &[], &["GOMAXPROCS", "GOMEMLIMIT", "GOGC"]),
];

/// Karpenter's controller is known by this.
pub const KARPENTER_VARIABLE: &str = "KARPENTER_SERVICE";

/// As much of a variable's name as any check looks at.
pub fn telling_variable(name: &str) -> Option<&'static str> {
    let mut starts = RUNTIMES.iter().flat_map(|(_, _, starts)| starts.iter().copied());
    starts
        .find(|start| name.starts_with(start))
        .or((name == KARPENTER_VARIABLE).then_some(KARPENTER_VARIABLE))
}

/// The same for the first word of a command.
pub fn telling_program(path: &str) -> Option<&'static str> {
    let mut programs = RUNTIMES.iter().flat_map(|(_, programs, _)| programs.iter().copied());
    programs.find(|program| path.rsplit('/').next() == Some(*program))
}

/// What one container uses now, by the metrics API.
#[derive(Clone, Debug)]
pub struct ContainerUse {
    pub name: String,
    pub millicpu: u64,
    pub mebibytes: u64,
}

/// Where a bound PersistentVolume can be mounted.
#[derive(Clone, Debug)]
pub struct Volume {
    pub name: String,
    pub is_local: bool,
    /// Each value that its node affinity insists on. A local CSI driver puts the node's name under a key of its own.
    pub pinned_to: Vec<String>,
    /// The only zone that it can be mounted in.
    pub zone: Option<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_is_known_behind_any_registry_port_or_digest() {
        let read = |image: &str| {
            let container = Container { image: image.into(), ..Container::default() };
            (container.is_image("istio/pilot"), container.release().map(|release| release.to_string()))
        };
        assert_eq!(read("istio/pilot:1.27.3-distroless"), (true, Some("1.27.3".into())));
        assert_eq!(read("mirror.example:5000/istio/pilot:v1.28@sha256:ab"), (true, Some("1.28.0".into())));
        assert_eq!(read("mirror.example:5000/istio/pilot@sha256:ab"), (true, None));
        assert_eq!(read("not-istio/pilot:latest"), (false, None));
    }
}
