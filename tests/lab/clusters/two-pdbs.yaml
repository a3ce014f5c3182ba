# `queue` then gets a second budget. Each allows a disruption, and the two together allow none.
apiVersion: apps/v1
kind: Deployment
metadata: {name: queue}
spec:
  replicas: 2
  selector: {matchLabels: {app: queue}}
  strategy: {type: Recreate} # So that no surge moves it.
  template:
    metadata: {labels: {app: queue, team: data}}
    spec:
      containers:
        - {name: main, image: registry.example/app:1, resources: {requests: {cpu: 200m}}}
      nodeSelector: {topology.kubernetes.io/zone: eu-west-1b}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: queue}
spec: {selector: {matchLabels: {app: queue}}, maxUnavailable: 1}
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
