apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [agent.yaml]
labels:
  - pairs: {app.kubernetes.io/part-of: nodeconfig}
images:
  - {name: nodeconfig-windows, newName: localhost/nodeconfig, newTag: 0.1.0}
