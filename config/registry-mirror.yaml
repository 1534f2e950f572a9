# Pulls Docker Hub's images through a mirror with a private CA, which comes from:
#   kubectl -n nodeconfig-system create configmap mirror-ca --from-file=ca.crt
# containerd reads these files at each pull, if its config_path is /etc/containerd/certs.d. That is its default from
# 2.0. docs/files.md shows how to set it for an older one.
apiVersion: nodeconfig.dev/v1alpha1
kind: NodeConfig
metadata: {name: registry-mirror}
spec:
  nodeSelector: {matchLabels: {kubernetes.io/os: linux}}
  files:
    - path: /etc/containerd/certs.d/docker.io/hosts.toml
      content: |
        server = "https://registry-1.docker.io"

        [host."https://mirror.example.com"]
        capabilities = ["pull", "resolve"]
        ca = "/etc/containerd/certs.d/docker.io/ca.crt"
    - path: /etc/containerd/certs.d/docker.io/ca.crt
      configMap: {name: mirror-ca, key: ca.crt}
