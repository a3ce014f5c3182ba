# As `bad-ami`, with a pod of `api` on every node, and so on the canary.
pools:
  - {name: general, nodes: 3}
workloads:
  - {name: api, replicas: 3, millicpu: 3000, pdb: {min_available: "2"}}
faults:
  - new-image: {failure: pods-crash}
