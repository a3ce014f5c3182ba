# An old node gets a volume that never detaches, once the first node has been replaced.
faults:
  - stuck: {cause: volume, after_nodes: 1}
