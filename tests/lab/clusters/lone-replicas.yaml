# One replica each: rolling, Recreate, and a StatefulSet with a zonal volume.
apiVersion: apps/v1
kind: Deployment
metadata: {name: login}
spec:
  replicas: 1
  selector: {matchLabels: {app: login}}
  template:
    metadata: {labels: {app: login}}
    spec:
      containers:
        - {name: main, image: registry.example/app:1, resources: {requests: {cpu: 200m}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: cron}
spec:
  replicas: 1
  selector: {matchLabels: {app: cron}}
  strategy: {type: Recreate}
  template:
    metadata: {labels: {app: cron}}
    spec:
      containers:
        - {name: main, image: registry.example/app:1, resources: {requests: {cpu: 200m}}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: disk-0}
spec:
  accessModes: [ReadWriteOnce]
  capacity: {storage: 1Gi}
  claimRef: {namespace: default, name: data-ledger-0}
  csi: {driver: ebs.csi.aws.com, volumeHandle: disk-0}
  nodeAffinity:
    required:
      nodeSelectorTerms:
        - matchExpressions: [{key: topology.kubernetes.io/zone, operator: In, values: [eu-west-1b]}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: ledger}
spec:
  replicas: 1
  selector: {matchLabels: {app: ledger}}
  serviceName: ledger
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
  template:
    metadata: {labels: {app: ledger}}
    spec:
      containers:
        - {name: main, image: registry.example/app:1, resources: {requests: {cpu: 200m}}}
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
