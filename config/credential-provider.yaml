# The kubelet asks a plugin for a registry's credentials, so that no pod needs an imagePullSecret. It needs kubelet 1.26.
apiVersion: nodeconfig.dev/v1alpha1
kind: NodeConfig
metadata: {name: credential-provider}
spec:
  nodeSelector: {matchLabels: {kubernetes.io/os: linux, kubernetes.io/arch: amd64}}
  kubelet:
    args:
      image-credential-provider-config: /etc/kubernetes/credential-provider/config.yaml
      image-credential-provider-bin-dir: /etc/kubernetes/credential-provider/bin
  files:
    - path: /etc/kubernetes/credential-provider/config.yaml
      content: |
        apiVersion: kubelet.config.k8s.io/v1
        kind: CredentialProviderConfig
        providers:
          - name: plugin
            apiVersion: credentialprovider.kubelet.k8s.io/v1
            matchImages: [registry.example.com]
            defaultCacheDuration: 5m
    - path: /etc/kubernetes/credential-provider/bin/plugin
      mode: "0755"
      download: # Put in the release that you use, and its checksum.
        url: https://example.com/plugin
        sha256: "0000000000000000000000000000000000000000000000000000000000000000"
  allowUnsafe: [image-credential-provider-config, image-credential-provider-bin-dir]
