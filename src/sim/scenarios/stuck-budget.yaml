# A scheduled budget allows no drift for eight hours, once the first node has been replaced.
faults:
  - stuck: {cause: budget, after_nodes: 1}
