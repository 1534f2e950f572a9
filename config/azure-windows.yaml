# Moves Windows nodes to the Azure cloud controller manager, and runs cloud-node-manager on them.
# docs/migration.md has the order of the steps.
apiVersion: nodeconfig.dev/v1alpha1
kind: NodeConfig
metadata:
  name: azure-windows
spec:
  nodeSelector:
    matchLabels: {kubernetes.io/os: windows}
  kubelet:
    cloudProvider: {mode: External, name: azure}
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
