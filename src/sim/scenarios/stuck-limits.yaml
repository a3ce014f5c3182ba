# The pool's limit falls below what it has, once the first node has been replaced.
faults:
  - stuck: {cause: limits, after_nodes: 1}
