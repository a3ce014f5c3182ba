# The new image works until four of the six nodes have it.
faults:
  - new-image: {failure: pods-crash, after_nodes: 4}
