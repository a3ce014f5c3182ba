# A pool that outweighs the scenario's, on a class of its own, and a lighter one that is never needed.
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: roomy}
spec:
  amiSelectorTerms: [{alias: al2023@latest}]
  role: nodes
  subnetSelectorTerms: [{tags: {tier: private}}]
  securityGroupSelectorTerms: [{tags: {tier: nodes}}]
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: first-choice}
spec:
  weight: 80
  disruption: {consolidationPolicy: WhenEmpty, consolidateAfter: 10m}
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: roomy}
      requirements:
        - {key: kubernetes.io/os, operator: In, values: [linux]}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: fallback}
spec:
  weight: 10
  disruption: {consolidationPolicy: WhenEmpty, consolidateAfter: 10m}
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: roomy}
      requirements:
        - {key: kubernetes.io/os, operator: In, values: [linux]}
