# The three roles on a Kafka of your own. docs/deployment.md says what to set first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tripcoil
resources: [collector.yaml, processor.yaml, control.yaml]
images:
  - {name: tripcoil, newName: tripcoil, newTag: 0.3.0}
labels:
  - pairs: {app.kubernetes.io/name: tripcoil}
    includeSelectors: true
patches:
  - path: every-role.yaml
    target: {kind: Deployment|StatefulSet}
configMapGenerator:
  # Any other TRIPCOIL_* variable that is no secret goes here too. A change restarts the pods.
  - name: tripcoil-settings
    literals: ["KAFKA=kafka:9092"]
  # Its name is fixed, so a change reaches running pods and is reloaded.
  - name: tripcoil-policy
    files: [policy.yaml]
    options: {disableNameSuffixHash: true}
