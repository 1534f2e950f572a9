apiVersion: v1
kind: Namespace
metadata:
  name: nodeconfig-system
  labels:
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/audit: privileged
    pod-security.kubernetes.io/warn: privileged
  annotations:
    # OpenShift's default selector would keep the agents off some nodes.
    openshift.io/node-selector: ""
