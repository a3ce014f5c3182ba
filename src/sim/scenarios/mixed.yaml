# One of each kind of node, in as few nodes as that takes.
classes:
  - {name: al2023}
  # A pin keeps one image for each architecture, so GPU nodes need a class of their own to roll back.
  - {name: bottlerocket, alias: bottlerocket@latest}
pools:
  - {name: general, class: al2023, nodes: 2, labels: {example.com/tier: front}}
  - {name: arm, class: al2023, nodes: 1, arch: arm64, spot: true}
  - {name: gpu, class: bottlerocket, nodes: 1, gpu: true}
hosts:
  - {name: system, kind: managed-group, nodes: 1}
  - {name: legacy, kind: self-managed, nodes: 1}
workloads:
  - {name: api, replicas: 2, pool: general, spread: nodes, pdb: {min_available: 1}}
  - {name: worker, pool: arm}
  - {name: inference, pool: gpu}
  - {name: reports, fargate: true}
