apiVersion: apps/v1
kind: Deployment
metadata: {name: tripcoil-collector}
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: collector}
  template:
    metadata:
      labels: {app.kubernetes.io/component: collector}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/component: collector}
      containers:
        - name: tripcoil
          image: tripcoil
          args: [--role=collector, --kafka=$(KAFKA), --policy=/etc/tripcoil/policy.yaml]
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 1Gi}
          ports:
            - {name: otlp-grpc, containerPort: 4317}
            - {name: otlp-http, containerPort: 4318}
---
apiVersion: v1
kind: Service
metadata: {name: tripcoil-collector}
spec:
  selector: {app.kubernetes.io/component: collector}
  ports:
    - {name: otlp-grpc, port: 4317, targetPort: otlp-grpc, appProtocol: grpc}
    - {name: otlp-http, port: 4318, targetPort: otlp-http, appProtocol: http}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: tripcoil-collector}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: tripcoil-collector}
  minReplicas: 2
  maxReplicas: 20
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: AverageValue, averageValue: 600m}  # a process uses one core at most
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: tripcoil-collector}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/component: collector}
