# The first update of kube-proxy ends Failed.
faults:
  - addon-fails: {addon: kube-proxy}
