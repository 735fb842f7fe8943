apiVersion: apps/v1
kind: StatefulSet
metadata: {name: tripcoil-control}
spec:
  replicas: 2  # each holds all of the history, so more serve more Guards but store no more
  serviceName: tripcoil-control
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/component: control}
  template:
    metadata:
      labels: {app.kubernetes.io/component: control}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/component: control}
      containers:
        - name: tripcoil
          image: tripcoil
          args: [--role=control, --kafka=$(KAFKA), --policy=/etc/tripcoil/policy.yaml]
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 2Gi}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
apiVersion: v1
kind: Service
metadata: {name: tripcoil-control}
spec:
  selector: {app.kubernetes.io/component: control}
  ports:
    - {name: control, port: 4319, targetPort: control, appProtocol: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: tripcoil-control}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/component: control}
