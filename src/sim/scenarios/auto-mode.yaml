# EKS runs the nodes, and what the add-ons would otherwise do.
addons: []
classes: []
hosts: []
pools:
  - {name: general-purpose, auto_mode: true, class: default, nodes: 3, expire_after: 336h, termination_grace_period: 24h}
workloads:
  - {name: api, replicas: 3, millicpu: 1500, spread: zones, pdb: {min_available: 2}}
  - {name: web, replicas: 3, millicpu: 1500}
