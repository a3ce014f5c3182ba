# The runbook's example, one minor later.
cluster: {version: "1.35"}
target: "1.36"
karpenter: 1.14.1
addons:
  - {name: coredns, version: v1.13.2-eksbuild.4}
  - {name: kube-proxy, version: v1.35.0-eksbuild.2}
  - {name: vpc-cni, version: v1.21.1-eksbuild.1, role_arn: "arn:aws:iam::111122223333:role/vpc-cni"}
