# Moves Windows nodes to the Azure cloud controller manager, with cloud-node-manager and ACR's credential provider.
# docs/migration.md has the order of the steps. The credential provider's config is for kubelet 1.26 and later.
apiVersion: nodeconfig.dev/v1alpha1
kind: NodeConfig
metadata:
  name: azure-windows
spec:
  nodeSelector:
    matchLabels: {kubernetes.io/os: windows}
  services:
    - name: cloud-node-manager
      command:
        - 'c:\k\azure-cloud-node-manager.exe'
        - --windows-service
        - --node-name=$(NODE_NAME)
        - --wait-routes=false
        - '--kubeconfig=c:\k\kubeconfig'
      # Where the nodes lack the program:
      # download: {url: "https://example.com/azure-cloud-node-manager.exe", sha256: "..."}
  kubelet:
    cloudProvider: {mode: External, name: azure}
    args:
      image-credential-provider-config: 'c:\k\credential-provider\config.yaml'
      image-credential-provider-bin-dir: 'c:\k\credential-provider\bin'
  files:
    - path: 'c:\k\credential-provider\config.yaml'
      content: |
        apiVersion: kubelet.config.k8s.io/v1
        kind: CredentialProviderConfig
        providers:
          - name: acr-credential-provider
            apiVersion: credentialprovider.kubelet.k8s.io/v1
            matchImages: ["*.azurecr.io", "*.azurecr.cn", "*.azurecr.us"]
            defaultCacheDuration: 10m
            args: ['c:\k\azure.json']
    - path: 'c:\k\credential-provider\bin\acr-credential-provider.exe'
      download: # Put in the release that you use, and its checksum.
        url: https://example.com/acr-credential-provider.exe
        sha256: "0000000000000000000000000000000000000000000000000000000000000000"
  allowUnsafe: [image-credential-provider-config, image-credential-provider-bin-dir]
