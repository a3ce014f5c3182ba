# Teams scale and deploy, Jobs run and Spot takes nodes, all through the upgrade. New nodes come from the heavier pool.
life: {every: 1m}
pools:
  - {name: general, nodes: 4}
  - {name: spot, nodes: 3, spot: true, weight: 10}
workloads:
  - {name: api, replicas: 3, spread: zones, pdb: {max_unavailable: 1}}
  - {name: web, replicas: 6, millicpu: 750}
  - {name: search, replicas: 3, millicpu: 750, starts_in: 4m}
  - {name: db, kind: operator, replicas: 3, millicpu: 750, spread: nodes}
  - {name: report, kind: job, replicas: 1, millicpu: 250, runs_for: 2m}
balancers:
  - {name: web, workload: web, ingress: true}
