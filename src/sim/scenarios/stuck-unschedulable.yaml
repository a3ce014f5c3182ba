# A pod comes to need a label that only its old node has, once the first node has been replaced.
faults:
  - stuck: {cause: unschedulable, after_nodes: 1}
surge: false
