# Karpenter's pods crash, once the first node has been replaced.
faults:
  - stuck: {cause: karpenter, after_nodes: 1}
