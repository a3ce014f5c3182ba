# A pod on an old node gets `karpenter.sh/do-not-disrupt`, once the first node has been replaced.
faults:
  - stuck: {cause: do-not-disrupt, after_nodes: 1}
