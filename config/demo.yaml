# A feature gate, a flag and a config value for every node, one node at a time.
apiVersion: nodeconfig.dev/v1alpha1
kind: NodeConfig
metadata:
  name: demo
spec:
  nodeSelector: {}
  kubelet:
    featureGates:
      KubeletCrashLoopBackOffMax: true
    args:
      v: "2"
    config:
      maxPods: 150
