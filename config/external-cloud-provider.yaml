# Replaces --cloud-provider=azure --cloud-config=... with --cloud-provider=external, on a tenth of the
# workers at a time. Start the cloud controller manager first.
apiVersion: nodeconfig.dev/v1alpha1
kind: NodeConfig
metadata:
  name: external-cloud-provider
spec:
  nodeSelector:
    matchExpressions:
      - {key: node-role.kubernetes.io/control-plane, operator: DoesNotExist}
  kubelet:
    cloudProvider: {mode: External, name: azure}
  rollout:
    maxUnavailable: 10%
  # Deleting this must not send nodes back to the in-tree provider.
  deletionPolicy: Keep
