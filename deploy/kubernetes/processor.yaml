apiVersion: apps/v1
kind: Deployment
metadata: {name: tripcoil-processor}
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: processor}
  template:
    metadata:
      labels: {app.kubernetes.io/component: processor}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/component: processor}
      containers:
        - name: tripcoil
          image: tripcoil
          args: [--role=processor, --kafka=$(KAFKA), --policy=/etc/tripcoil/policy.yaml]
          resources:
            requests: {cpu: 500m, memory: 1Gi, ephemeral-storage: 4Gi}  # its states and standbys, in /tmp
            limits: {memory: 3Gi}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - {name: data, emptyDir: {}}  # for incidents that wait for the webhook
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: tripcoil-processor}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: tripcoil-processor}
  minReplicas: 2
  maxReplicas: 6  # the number of partitions; more would only be standbys
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: AverageValue, averageValue: 600m}  # a process uses one core at most
  behavior:
    scaleDown: {stabilizationWindowSeconds: 900}  # each change pauses judging while partitions move
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: tripcoil-processor}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/component: processor}
