# The first update of the control plane ends Failed, and EKS backs out.
faults:
  - control-plane-fails: {}
