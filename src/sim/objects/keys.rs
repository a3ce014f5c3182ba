//! Well-known labels, annotations, taints and finalizers.

pub const POOL: &str = "karpenter.sh/nodepool";
pub const CLASS: &str = "karpenter.k8s.aws/ec2nodeclass";
pub const REGISTERED: &str = "karpenter.sh/registered";
pub const INITIALIZED: &str = "karpenter.sh/initialized";
pub const GPU_COUNT: &str = "karpenter.k8s.aws/instance-gpu-count";
pub const ACCELERATOR_COUNT: &str = "karpenter.k8s.aws/instance-accelerator-count";
pub const CAPACITY_TYPE: &str = "karpenter.sh/capacity-type";
pub const COMPUTE_TYPE: &str = "eks.amazonaws.com/compute-type";
pub const NODE_GROUP: &str = "eks.amazonaws.com/nodegroup";
pub const FARGATE_PROFILE: &str = "eks.amazonaws.com/fargate-profile";
pub const ARCH: &str = "kubernetes.io/arch";
pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const TEMPLATE_HASH: &str = "pod-template-hash";
pub const REVISION_HASH: &str = "controller-revision-hash";
pub const POD_NAME: &str = "statefulset.kubernetes.io/pod-name";
pub const POD_INDEX: &str = "apps.kubernetes.io/pod-index";
/// Not a label: the one field that a node selector may name.
pub const NAME_FIELD: &str = "metadata.name";

/// Annotations that script a simulated pod's behaviour. Each value is a duration.
pub const STARTS_IN: &str = "example.com/starts-in";
pub const STOPS_IN: &str = "example.com/stops-in";
pub const RUNS_FOR: &str = "example.com/runs-for";
pub const UNREADY_FOR: &str = "example.com/unready-for";

pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
pub const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";
pub const POOL_HASH: &str = "karpenter.sh/nodepool-hash";
pub const CLASS_HASH: &str = "karpenter.k8s.aws/ec2nodeclass-hash";
pub const DRAIN_DEADLINE: &str = "karpenter.sh/nodeclaim-termination-timestamp";

pub const DISRUPTED: &str = "karpenter.sh/disrupted";
pub const UNREGISTERED: &str = "karpenter.sh/unregistered";
pub const NOT_READY: &str = "node.kubernetes.io/not-ready";
pub const UNSCHEDULABLE: &str = "node.kubernetes.io/unschedulable";
pub const CRITICAL_ONLY: &str = "CriticalAddonsOnly";

pub const TERMINATION: &str = "karpenter.sh/termination";

pub const AUTO_MODE_GROUP: &str = "eks.amazonaws.com";
pub const FARGATE_SCHEDULER: &str = "fargate-scheduler";
