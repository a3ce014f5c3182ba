# A lone replica behind a PDB, which no drain can move. The playbook restarts it elsewhere first.
pools:
  - {name: general, nodes: 3}
workloads:
  - {name: ledger, millicpu: 1500, pdb: {min_available: 1}}
  - {name: web, replicas: 5, millicpu: 1500}
