# Moves Linux nodes to the GCP cloud controller manager, with the credential provider that Google's registries then need.
# docs/migration.md has the order of the steps. The credential provider's config is for kubelet 1.26 and later.
apiVersion: nodeconfig.dev/v1alpha1
kind: NodeConfig
metadata:
  name: gce
spec:
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux, kubernetes.io/arch: amd64}
  kubelet:
    cloudProvider: {mode: External, name: gce}
    args:
      image-credential-provider-config: /etc/kubernetes/credential-provider/config.yaml
      image-credential-provider-bin-dir: /etc/kubernetes/credential-provider/bin
  files:
    - path: /etc/kubernetes/credential-provider/config.yaml
      content: |
        apiVersion: kubelet.config.k8s.io/v1
        kind: CredentialProviderConfig
        providers:
          - name: auth-provider-gcp
            apiVersion: credentialprovider.kubelet.k8s.io/v1
            matchImages: [gcr.io, "*.gcr.io", "*.pkg.dev"]
            defaultCacheDuration: 1m
            args: [get-credentials]
    - path: /etc/kubernetes/credential-provider/bin/auth-provider-gcp
      mode: "0755"
      download: # Put in the release that you use, and its checksum.
        url: https://example.com/auth-provider-gcp
        sha256: "0000000000000000000000000000000000000000000000000000000000000000"
  allowUnsafe: [image-credential-provider-config, image-credential-provider-bin-dir]
