# EC2 runs out of capacity, once the first node has been replaced.
faults:
  - stuck: {cause: capacity, after_nodes: 1}
