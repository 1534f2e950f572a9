# Lets device plugins on the host reach a kubelet that runs in a container, and gives it the host's devices and a
# directory. On a kubelet that sees all of this already, only the directory is mounted.
apiVersion: nodeconfig.dev/v1alpha1
kind: NodeConfig
metadata: {name: gpu-nodes}
spec:
  nodeSelector: {matchLabels: {pool: gpu, kubernetes.io/os: linux}}
  devicePlugins: {exposeSocket: true}
  hostPaths:
    - {path: /dev/nvidiactl, type: CharDevice}
  bindMounts:
    - {hostPath: /data/models, kubeletPath: /mnt/models, readOnly: true, create: true}
