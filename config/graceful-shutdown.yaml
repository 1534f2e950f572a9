# When a node is powered off, its pods get 45 s to end, and then its critical ones 15 s.
apiVersion: nodeconfig.dev/v1alpha1
kind: NodeConfig
metadata: {name: graceful-shutdown}
spec:
  nodeSelector: {matchLabels: {kubernetes.io/os: linux}}
  kubelet:
    config:
      shutdownGracePeriod: 60s
      shutdownGracePeriodCriticalPods: 15s
