# What ekslift knows about each Kubernetes minor on EKS. It is built into the binary.
# To correct it or to add a minor, name a file of the same shape in a playbook's `version_data`.
#
# karpenter: the lowest release that supports the minor.
# karpenter_patches: for each later line that lacked support at first, the patch that brought it.
# notes:     what can break on the way to it. They are shown to people, and decide nothing.
format: 1
as_of: 2026-12-25

# Each resource's first minor without the API. From Kubernetes' deprecation guide up to 1.32, and after that
# from the lifecycle markers in kubernetes/api. Only stored kinds are listed: the API server's metric tells of the rest.
removed_apis:
  flowcontrol.apiserver.k8s.io/v1beta3:
    successor: flowcontrol.apiserver.k8s.io/v1
    resources: {flowschemas: "1.32", prioritylevelconfigurations: "1.32"}
  admissionregistration.k8s.io/v1beta1:
    successor: admissionregistration.k8s.io/v1
    resources: {validatingadmissionpolicies: "1.34", validatingadmissionpolicybindings: "1.34"}
  storage.k8s.io/v1beta1:
    successor: storage.k8s.io/v1
    resources: {volumeattributesclasses: "1.37"}
  networking.k8s.io/v1beta1:
    successor: networking.k8s.io/v1
    resources: {ipaddresses: "1.37", servicecidrs: "1.37"}
  resource.k8s.io/v1beta1:
    successor: resource.k8s.io/v1
    resources: {deviceclasses: "1.38", resourceclaims: "1.38", resourceclaimtemplates: "1.38", resourceslices: "1.38"}

# The first minor that drops or retires each.
features:
  docker-socket: "1.24"
  ingress-nginx: "1.35"
  git-repo: "1.36"
  external-ips: "1.36"

# supports_up_to: the last minor that a line of releases supports. A line that is left out supports no later
# minor than the next one listed, and of lines after the last nothing is known.
controllers:
  aws-load-balancer-controller:
    images: [aws-load-balancer-controller]
    source: https://kubernetes-sigs.github.io/aws-load-balancer-controller/v2.4/deploy/installation
    supports_up_to: {"2.3": "1.21"}
  cert-manager:
    images: [cert-manager-controller]
    source: https://github.com/cert-manager/website/pull/2007
    supports_up_to: {"1.18": "1.33", "1.20": "1.35"}
  cluster-autoscaler:
    images: [cluster-autoscaler]
    source: https://github.com/kubernetes/autoscaler/blob/master/cluster-autoscaler
    matches_minor: true
  istio:
    images: [istio/pilot]
    source: https://github.com/endoflife-date/endoflife.date/blob/master/products/istio.md
    supports_up_to: {"1.23": "1.30", "1.24": "1.31", "1.25": "1.32", "1.27": "1.33", "1.28": "1.34"}
  kyverno:
    images: [kyverno/kyverno]
    source: https://github.com/endoflife-date/endoflife.date/blob/master/products/kyverno.md
    supports_up_to: {"1.12": "1.29", "1.13": "1.31", "1.14": "1.32", "1.15": "1.33", "1.16": "1.34", "1.19": "1.35"}

minors:
  "1.31":
    karpenter: 1.0.5
  "1.32":
    karpenter: 1.2.0
    notes:
      - Without credentials, only the API server's health endpoints answer.
  "1.33":
    karpenter: 1.5.0
    notes:
      - Endpoints objects still work, but are deprecated.
  "1.34":
    # The notes are from "Kubernetes versions on standard support" in the EKS user guide.
    # Karpenter's compatibility table says 1.6, but its own version check accepts 1.34 only later.
    karpenter: 1.6.6
    karpenter_patches: [1.7.4]
    notes:
      - VolumeAttributesClass is now served as storage.k8s.io/v1, so CSI sidecars that you pin yourself must use that.
      - EKS's images move to containerd 2.1.
      - EKS counts AppArmor as deprecated, and advises seccomp.
      - Setting kubelet's --cgroup-driver by hand is deprecated.
  "1.35":
    karpenter: 1.9.0
  "1.36":
    karpenter: 1.13.0
    notes:
      - Writes are refused if an IP address has leading zeros or a CIDR has host bits set.
      - SELinux labels are applied to volumes differently.

# What nodes run, with the first minor that each entry is true of.
nodes:
  deprecated: {amazon-linux-2: "1.32", containerd-1: "1.35", ipvs: "1.35"}
  dropped: {amazon-linux-2: "1.33", cgroup-v1: "1.35", containerd-1: "1.36", ipvs: "1.43"}
  removed_kubelet_flags: {--pod-infra-container-image: "1.35"}
