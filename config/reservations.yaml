# Reserves what GKE would on a machine of each size. `reserved.eks` and `reserved.aks` take maxPods too.
apiVersion: nodeconfig.dev/v1alpha1
kind: NodeConfig
metadata: {name: reservations}
spec:
  nodeSelector: {matchLabels: {kubernetes.io/os: linux}}
  kubelet:
    computed:
      config:
        kubeReserved: reserved.gke(node)
