# The runbook's example, one minor earlier and with the same target: 1.33 to 1.34, and on to 1.35.
cluster: {version: "1.33"}
addons:
  - {name: coredns, version: v1.12.1-eksbuild.2}
  - {name: kube-proxy, version: v1.33.3-eksbuild.4}
  - {name: vpc-cni, version: v1.20.4-eksbuild.2, role_arn: "arn:aws:iam::111122223333:role/vpc-cni"}
