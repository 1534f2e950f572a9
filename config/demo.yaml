# A feature gate, a flag and a config value for two nodes, one at a time.
apiVersion: nodeconfig.dev/v1alpha1
kind: NodeConfig
metadata:
  name: demo
spec:
  nodeSelector:
    matchExpressions:
      - {key: kubernetes.io/hostname, operator: In, values: [n1, n2]}
  kubelet:
    featureGates:
      KubeletCrashLoopBackOffMax: true
    args:
      v: "2"
    config:
      maxPods: 150
