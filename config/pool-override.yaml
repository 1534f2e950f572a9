# Defaults for every node, and one pool that overrides a part of them.
apiVersion: nodeconfig.dev/v1alpha1
kind: NodeConfig
metadata:
  name: defaults
spec:
  nodeSelector: {}
  kubelet:
    config:
      containerLogMaxSize: 50Mi
      evictionHard:
        memory.available: 200Mi
---
apiVersion: nodeconfig.dev/v1alpha1
kind: NodeConfig
metadata:
  name: large-nodes
spec:
  nodeSelector:
    matchLabels: {pool: large}
  priority: 10
  kubelet:
    config:
      maxPods: 250
      evictionHard:
        memory.available: 1Gi
