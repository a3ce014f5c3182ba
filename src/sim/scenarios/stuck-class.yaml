# The class loses its subnets, once the first node has been replaced.
faults:
  - stuck: {cause: class, after_nodes: 1}
