# A ReplicaSet with no Deployment, as Argo Rollouts makes; a Job; and pods that hold a port of their node.
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: shop}
spec:
  replicas: 4
  selector: {matchLabels: {app: shop}}
  template:
    metadata: {labels: {app: shop}}
    spec:
      containers:
        - {name: main, image: registry.example/app:1, resources: {requests: {cpu: 900m}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: shop}
spec: {selector: {matchLabels: {app: shop}}, maxUnavailable: 25%}
---
apiVersion: batch/v1
kind: Job
metadata: {name: report}
spec:
  template:
    metadata: {labels: {app: report}}
    spec:
      containers:
        - {name: main, image: registry.example/app:1, resources: {requests: {cpu: "1"}}}
      restartPolicy: Never
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: edge}
spec:
  replicas: 3
  selector: {matchLabels: {app: edge}}
  template:
    metadata: {labels: {app: edge}}
    spec:
      containers:
        - {name: main, image: registry.example/app:1, resources: {requests: {cpu: 200m}}, ports: [{containerPort: 80, hostPort: 80}]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: edge}
spec: {selector: {matchLabels: {app: edge}}, maxUnavailable: 1}
