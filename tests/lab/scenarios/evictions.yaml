# One node of a managed group and one of a pool, for pods that the test binds to them itself.
pools:
  - {name: general, nodes: 1}
hosts:
  - {name: system, kind: managed-group, nodes: 1}
workloads:
  - {name: api, replicas: 1}
faults:
  - container-crashes: {image: "/crashing:"}
