# The PDB of `api` closes, once the first node has been replaced.
faults:
  - stuck: {cause: pdb, after_nodes: 1}
