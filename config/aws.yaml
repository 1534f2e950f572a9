# Moves Linux nodes to the AWS cloud controller manager, with the credential provider that ECR then needs.
# docs/migration.md has the order of the steps. The credential provider's config is for kubelet 1.26 and later.
apiVersion: nodeconfig.dev/v1alpha1
kind: NodeConfig
metadata:
  name: aws
spec:
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux, kubernetes.io/arch: amd64}
  kubelet:
    cloudProvider: {mode: External, name: aws}
    args:
      image-credential-provider-config: /etc/kubernetes/credential-provider/config.yaml
      image-credential-provider-bin-dir: /etc/kubernetes/credential-provider/bin
  files:
    - path: /etc/kubernetes/credential-provider/config.yaml
      content: |
        apiVersion: kubelet.config.k8s.io/v1
        kind: CredentialProviderConfig
        providers:
          - name: ecr-credential-provider
            apiVersion: credentialprovider.kubelet.k8s.io/v1
            matchImages: ["*.dkr.ecr.*.amazonaws.com", "*.dkr.ecr.*.amazonaws.com.cn", "*.dkr.ecr-fips.*.amazonaws.com"]
            defaultCacheDuration: 12h
    - path: /etc/kubernetes/credential-provider/bin/ecr-credential-provider
      mode: "0755"
      download: # Put in the release that you use, and its checksum.
        url: https://artifacts.k8s.io/binaries/cloud-provider-aws/v1.29.0/linux/amd64/ecr-credential-provider-linux-amd64
        sha256: "0000000000000000000000000000000000000000000000000000000000000000"
  allowUnsafe: [image-credential-provider-config, image-credential-provider-bin-dir]
