# What the pods of all three roles have in common.
apiVersion: apps/v1
kind: Deployment
metadata: {name: every-role}
spec:
  template:
    metadata:
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "4319"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # they would be named TRIPCOIL_*
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: tripcoil
          envFrom:
            - configMapRef: {name: tripcoil-settings}
            - secretRef: {name: tripcoil-secrets}
          ports:
            - {name: control, containerPort: 4319}
          # The port opens once Kafka is reached and, for control, its log of decisions has been read.
          startupProbe: {httpGet: {path: /healthz, port: control}, periodSeconds: 2, failureThreshold: 300}
          livenessProbe: {httpGet: {path: /healthz, port: control}, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: control}, periodSeconds: 5, timeoutSeconds: 3}
          lifecycle:
            preStop: {exec: {command: [sleep, "5"]}}  # until Services stop sending to it
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: policy, mountPath: /etc/tripcoil, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: policy, configMap: {name: tripcoil-policy}}
        - {name: tmp, emptyDir: {}}
