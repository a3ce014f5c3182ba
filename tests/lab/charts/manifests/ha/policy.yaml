# namespace: policy
# A webhook that fails closed, and that every pod outside its own namespace and kube-system must pass.
apiVersion: apps/v1
kind: Deployment
metadata: {name: policy}
spec:
  replicas: 2
  selector: {matchLabels: {app: policy}}
  template:
    metadata:
      labels: {app: policy}
    spec:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: policy}}}
      containers:
        - name: webhook
          image: registry.example/policy:1.0
          resources: {requests: {cpu: 100m, memory: 128Mi}}
          readinessProbe: {tcpSocket: {port: 8443}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: policy}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app: policy}}
---
apiVersion: v1
kind: Service
metadata: {name: policy}
spec:
  selector: {app: policy}
  ports: [{port: 443, targetPort: 8443}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: policy}
webhooks:
  - name: pods.policy.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    clientConfig:
      service: {namespace: policy, name: policy}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [policy, kube-system]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
