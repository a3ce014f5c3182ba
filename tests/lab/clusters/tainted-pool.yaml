# A second pool, of larger nodes, for pods that tolerate it; and a DaemonSet that takes room on those alone.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: batch}
spec:
  weight: 10
  disruption: {consolidateAfter: Never, budgets: [{nodes: 50%}]}
  template:
    metadata: {labels: {tier: batch}}
    spec:
      expireAfter: Never
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: al2023}
      taints: [{key: batch, effect: NoSchedule}]
      requirements:
        - {key: node.kubernetes.io/instance-type, operator: In, values: [m5.2xlarge]}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent}
spec:
  selector: {matchLabels: {app: agent}}
  template:
    metadata: {labels: {app: agent}}
    spec:
      containers:
        - {name: main, image: registry.example/app:1, resources: {requests: {cpu: "1"}}}
      nodeSelector: {tier: batch}
      tolerations: [{operator: Exists}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: crunch}
spec:
  replicas: 4
  selector: {matchLabels: {app: crunch}}
  template:
    metadata: {labels: {app: crunch}}
    spec:
      containers:
        - {name: main, image: registry.example/app:1, resources: {requests: {cpu: 2500m}}}
      tolerations: [{key: batch, operator: Exists}]
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: tier, operator: In, values: [gpu]}]
              - matchExpressions: [{key: tier, operator: In, values: [batch]}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: crunch}
spec: {selector: {matchLabels: {app: crunch}}, maxUnavailable: 1}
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
