# Burstable pods may use the node's swap, in proportion to their requests. It needs cgroup v2 and kubelet 1.30.
# Turn the swap on first: the kubelet measures it when it starts, and minds it only then.
apiVersion: nodeconfig.dev/v1alpha1
kind: NodeConfig
metadata: {name: swap}
spec:
  nodeSelector: {matchLabels: {pool: swap, kubernetes.io/os: linux}}
  kubelet:
    config:
      failSwapOn: false
      memorySwap: {swapBehavior: LimitedSwap}
