# namespace: logs
# A StatefulSet on zonal volumes, a DaemonSet, and a lone replica with no PDB.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: store}
spec:
  replicas: 3
  serviceName: store
  selector: {matchLabels: {app: store}}
  template:
    metadata:
      labels: {app: store}
    spec:
      containers:
        - name: store
          image: registry.example/store:1.0
          resources: {requests: {cpu: "2", memory: 1Gi}}
          readinessProbe: {tcpSocket: {port: 9000}}
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 10Gi}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: store}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app: store}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: shipper}
spec:
  selector: {matchLabels: {app: shipper}}
  template:
    metadata:
      labels: {app: shipper}
    spec:
      tolerations: [{operator: Exists}]
      containers:
        - name: shipper
          image: registry.example/shipper:1.0
          resources: {requests: {cpu: 50m, memory: 64Mi}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: dashboard}
spec:
  selector: {matchLabels: {app: dashboard}}
  template:
    metadata:
      labels: {app: dashboard}
    spec:
      containers:
        - name: dashboard
          image: registry.example/dashboard:1.0
          resources: {requests: {cpu: 100m, memory: 128Mi}}
