# A custom resource that owns its pods directly. Only its `/scale` says how many it wants.
apiVersion: example.com/v1
kind: Cache
metadata: {name: sessions}
spec:
  replicas: 3
  template:
    metadata:
      labels: {cache: sessions}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {cache: sessions}}
      containers:
        - name: cache
          image: registry.example/cache:1.0
          resources: {requests: {cpu: 100m, memory: 128Mi}}
