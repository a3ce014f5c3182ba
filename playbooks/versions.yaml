# What ekslift knows about each Kubernetes minor on EKS. It is built into the binary.
# To correct it or to add a minor, name a file of the same shape in a playbook's `version_data`.
#
# karpenter: the lowest release that supports the minor.
# notes:     what can break on the way to it. They are shown to people, and decide nothing.
format: 1
as_of: 2026-12-25
minors:
  "1.31":
    karpenter: 1.0.5
  "1.32":
    karpenter: 1.2.0
    notes:
      - The API flowcontrol.apiserver.k8s.io/v1beta3 is gone. Use v1.
      - Without credentials, only the API server's health endpoints answer.
      - No later minor has Amazon Linux 2 images, and none has been published since 2025-11-26.
  "1.33":
    karpenter: 1.5.0
    notes:
      - Amazon Linux 2 has no image for this minor. Move nodes to AL2023 or Bottlerocket first.
      - Endpoints objects still work, but are deprecated.
  "1.34":
    # Karpenter's compatibility table says 1.6, but its own version check accepts 1.34 only later.
    karpenter: 1.6.6
    notes:
      - On Karpenter's 1.7 line, support begins at 1.7.4.
      - New nodes run containerd 2.1.
      - VolumeAttributesClass is now served as storage.k8s.io/v1.
      - Setting kubelet's --cgroup-driver by hand is deprecated.
  "1.35":
    karpenter: 1.9.0
    notes:
      - On a cgroup v1 host, kubelet refuses to start unless failCgroupV1 is false. AL2023 and Bottlerocket use v2.
      - Kubelet no longer takes --pod-infra-container-image. Look for it in custom images and user data.
      - No later minor runs on containerd 1.x.
      - kube-proxy's IPVS mode still works, but is deprecated.
      - Ingress NGINX has had no upstream maintenance since March 2026.
  "1.36":
    karpenter: 1.13.0
    notes:
      - Nodes need containerd 2.0 or later.
      - A pod with a gitRepo volume is admitted, but kubelet will not run it.
      - Writes are refused if an IP address has leading zeros or a CIDR has host bits set.
      - SELinux labels are applied to volumes differently.
      - A Service's externalIPs field is deprecated.
