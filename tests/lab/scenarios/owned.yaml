# One of each thing that Terraform can own, since each step costs a plan and an apply.
addons:
  - {name: coredns, version: v1.12.3-eksbuild.1}
classes:
  - {name: al2023, pinned: true}
pools:
  - {name: general, class: al2023, nodes: 2}
hosts:
  - {name: system, kind: managed-group, nodes: 1}
workloads:
  - {name: api, replicas: 2, pool: general, spread: nodes, pdb: {min_available: 1}}
