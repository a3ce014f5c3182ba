# An old node gets somebody else's finalizer, once the first node has been replaced.
faults:
  - stuck: {cause: finalizer, after_nodes: 1}
