# Guaranteed pods get CPUs of their own, and memory from the same NUMA node. Each node is drained first.
apiVersion: nodeconfig.dev/v1alpha1
kind: NodeConfig
metadata: {name: latency-pool}
spec:
  nodeSelector: {matchLabels: {pool: latency, kubernetes.io/os: linux}}
  kubelet:
    config:
      cpuManagerPolicy: static
      reservedSystemCPUs: "0"
      topologyManagerPolicy: single-numa-node
      memoryManagerPolicy: Static
      kubeReserved: {memory: 400Mi}
      evictionHard: {memory.available: 100Mi}
      # The sum of those two, and of systemReserved where a node has that.
      reservedMemory: [{numaNode: 0, limits: {memory: 500Mi}}]
