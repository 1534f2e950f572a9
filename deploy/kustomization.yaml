apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../crds, namespace.yaml, admission.yaml, controller.yaml, agent.yaml, identity.yaml, nulls.yaml]
labels:
  - pairs: {app.kubernetes.io/part-of: nodeconfig}
images:
  - {name: nodeconfig, newName: localhost/nodeconfig, newTag: 0.1.0}
