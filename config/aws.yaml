# Moves Linux nodes to the AWS cloud controller manager. ECR then needs ecr-credential-provider.
# docs/migration.md has the order of the steps.
apiVersion: nodeconfig.dev/v1alpha1
kind: NodeConfig
metadata:
  name: aws
spec:
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
  kubelet:
    cloudProvider: {mode: External, name: aws}
    # The kubelet exits unless both are on the node.
    args:
      image-credential-provider-config: /etc/kubernetes/credential-provider/config.yaml
      image-credential-provider-bin-dir: /etc/kubernetes/credential-provider/bin
  allowUnsafe: [image-credential-provider-config, image-credential-provider-bin-dir]
