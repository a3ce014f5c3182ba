# Takes one EKS cluster from Kubernetes 1.35 to 1.36. 1.34-to-1.35.yaml explains every key.
#
# First make sure that Karpenter is at 1.13 or later, that custom images have containerd 2.0 or
# later, and that no pod has a gitRepo volume.
format: 1
cluster:
  name: my-cluster
from: "1.35"
to: "1.36"
