# A share that rounds up to every pod, over a Deployment that cannot surge.
apiVersion: apps/v1
kind: Deployment
metadata: {name: queue}
spec:
  replicas: 3
  selector: {matchLabels: {app: queue}}
  strategy: {type: Recreate}
  template:
    metadata: {labels: {app: queue}}
    spec:
      containers:
        - {name: main, image: registry.example/app:1, resources: {requests: {cpu: 200m}}}
      nodeSelector: {topology.kubernetes.io/zone: eu-west-1a}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: queue}
spec: {selector: {matchLabels: {app: queue}}, minAvailable: 70%}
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
