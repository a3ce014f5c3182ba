apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: al2023
spec:
  amiFamily: AL2023
  amiSelectorTerms:
    - id: IMAGE # from the image pipeline
  instanceProfile: nodes
  securityGroupSelectorTerms:
    - tags: {karpenter.sh/discovery: demo}
  subnetSelectorTerms:
    - tags: {karpenter.sh/discovery: demo}
