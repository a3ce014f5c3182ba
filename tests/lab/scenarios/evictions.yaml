# One node of a managed group and one of a pool, for pods that the test binds to them itself.
pools:
  - {name: general, nodes: 1}
hosts:
  - {name: system, kind: managed-group, nodes: 1}
workloads:
  - {name: api, replicas: 1}
# A surge moves a pod with no eviction, so with it on the checks let some closed PDBs pass.
surge: false
faults:
  - container-crashes: {image: "/crashing:"}
