# Pods that ask Karpenter to leave their node alone.
apiVersion: apps/v1
kind: Deployment
metadata: {name: trainer}
spec:
  replicas: 2
  selector: {matchLabels: {app: trainer}}
  template:
    metadata: {labels: {app: trainer}, annotations: {karpenter.sh/do-not-disrupt: "true"}}
    spec:
      containers:
        - {name: main, image: registry.example/app:1, resources: {requests: {cpu: 200m}}}
      nodeSelector: {topology.kubernetes.io/zone: eu-west-1a}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: trainer}
spec: {selector: {matchLabels: {app: trainer}}, maxUnavailable: 1}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: api}
spec:
  replicas: 2
  selector: {matchLabels: {app: api}}
  template:
    metadata: {labels: {app: api}}
    spec:
      containers:
        - {name: main, image: registry.example/app:1, resources: {requests: {cpu: 200m}}}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: api}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: api}
spec: {selector: {matchLabels: {app: api}}, maxUnavailable: 1}
