# Moves Linux nodes to the OpenStack cloud controller manager.
# docs/migration.md has the order of the steps.
apiVersion: nodeconfig.dev/v1alpha1
kind: NodeConfig
metadata:
  name: openstack
spec:
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
  kubelet:
    cloudProvider: {mode: External, name: openstack}
