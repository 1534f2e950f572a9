# Moves Linux nodes to the Azure cloud controller manager, with the credential provider that ACR then needs.
# cloud-node-manager runs as its usual DaemonSet.
# docs/migration.md has the order of the steps. The credential provider's config is for kubelet 1.26 and later.
apiVersion: nodeconfig.dev/v1alpha1
kind: NodeConfig
metadata:
  name: azure-linux
spec:
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux, kubernetes.io/arch: amd64}
  kubelet:
    cloudProvider: {mode: External, name: azure}
    args:
      image-credential-provider-config: /etc/kubernetes/credential-provider/config.yaml
      image-credential-provider-bin-dir: /etc/kubernetes/credential-provider/bin
  files:
    - path: /etc/kubernetes/credential-provider/config.yaml
      content: |
        apiVersion: kubelet.config.k8s.io/v1
        kind: CredentialProviderConfig
        providers:
          - name: acr-credential-provider
            apiVersion: credentialprovider.kubelet.k8s.io/v1
            matchImages: ["*.azurecr.io", "*.azurecr.cn", "*.azurecr.us"]
            defaultCacheDuration: 10m
            args: [/etc/kubernetes/azure.json]
    - path: /etc/kubernetes/credential-provider/bin/acr-credential-provider
      mode: "0755"
      download: # Put in the release that you use, and its checksum.
        url: https://example.com/acr-credential-provider
        sha256: "0000000000000000000000000000000000000000000000000000000000000000"
  allowUnsafe: [image-credential-provider-config, image-credential-provider-bin-dir]
