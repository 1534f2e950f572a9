apiVersion: v1
kind: Namespace
metadata:
  name: nodeconfig-system
  labels:
    pod-security.kubernetes.io/enforce: privileged
