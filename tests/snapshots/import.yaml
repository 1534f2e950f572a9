apiVersion: nodeconfig.dev/v1alpha1
kind: NodeConfig
metadata:
  name: workers
spec:
  nodeSelector:
    matchLabels:
      kubernetes.io/hostname: n5
  kubelet:
    featureGates:
      NodeSwap: false
    config:
      clusterDNS:
      - "198.51.100.10"
      logging:
        verbosity: 4
      maxPods: 50
# Left out:
#   cloudProvider: the kubelet has its provider, but sends a providerID only when it creates its Node, and this one has none; set spec.providerID of Node n5, or drain and delete it and restart the kubelet
#   args.bootstrap-kubeconfig: particular to this node
#   args.config: particular to this node
#   args.kubeconfig: particular to this node
#   args.node-labels: particular to this node
#   featureGates.CSIMigration: this gate was removed after 1.26, so kubelet 1.33 lacks it; leave it out
