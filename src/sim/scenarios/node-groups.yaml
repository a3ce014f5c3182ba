# No Karpenter: one managed group on EKS's images, and one on a custom launch template.
classes: []
pools: []
hosts:
  - {name: general, kind: managed-group, nodes: 2, tainted: false}
  - {name: custom, kind: managed-group, nodes: 1, custom_image: true}
workloads:
  - {name: api, replicas: 2, hosts: general, spread: nodes, pdb: {min_available: 1}}
  - {name: worker, hosts: custom}
