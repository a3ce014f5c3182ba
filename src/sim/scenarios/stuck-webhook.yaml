# A webhook refuses every eviction, once the first node has been replaced.
faults:
  - stuck: {cause: webhook, after_nodes: 1}
