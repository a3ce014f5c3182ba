# The cluster in live.svg.
cluster: {name: prod-1}
pools:
  - {name: general, nodes: 12, budgets: [{nodes: 2}]}
  - {name: batch, nodes: 4, spot: true, budgets: [{nodes: 2}]}
  - {name: graviton, nodes: 6, arch: arm64, budgets: [{nodes: 2}]}
workloads:
  - {name: api, replicas: 12, millicpu: 3000, pool: general, pdb: {max_unavailable: 2}}
  - {name: etl, replicas: 4, millicpu: 3000, pool: batch}
  - {name: search, replicas: 6, millicpu: 3000, pool: graviton}
