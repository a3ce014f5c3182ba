# `sidekick` must be beside `anchor`, which is then deleted.
apiVersion: apps/v1
kind: Deployment
metadata: {name: anchor}
spec:
  replicas: 1
  selector: {matchLabels: {app: anchor}}
  template:
    metadata: {labels: {app: anchor}}
    spec:
      containers:
        - {name: main, image: registry.example/app:1, resources: {requests: {cpu: 200m}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: sidekick}
spec:
  replicas: 2
  selector: {matchLabels: {app: sidekick}}
  strategy: {type: Recreate} # So that no surge moves it.
  template:
    metadata: {labels: {app: sidekick}}
    spec:
      containers:
        - {name: main, image: registry.example/app:1, resources: {requests: {cpu: 200m}}}
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: anchor}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: sidekick}
spec: {selector: {matchLabels: {app: sidekick}}, maxUnavailable: 1}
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
