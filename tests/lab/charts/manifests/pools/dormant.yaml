# Pools whose classes resolve to no AMI, and so have nothing for a rollback to pin.
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: unpublished}
spec:
  amiFamily: AL2023
  amiSelectorTerms: [{alias: al2023@v20200101}]
  role: nodes
  subnetSelectorTerms: [{tags: {tier: private}}]
  securityGroupSelectorTerms: [{tags: {tier: nodes}}]
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: unpublished}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: unpublished}
      requirements:
        - {key: kubernetes.io/os, operator: In, values: [linux]}
---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: deregistered}
spec:
  amiFamily: AL2023
  amiSelectorTerms: [{id: ami-00000000000000000}]
  role: nodes
  subnetSelectorTerms: [{tags: {tier: private}}]
  securityGroupSelectorTerms: [{tags: {tier: nodes}}]
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: deregistered}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: deregistered}
      requirements:
        - {key: kubernetes.io/os, operator: In, values: [linux]}
