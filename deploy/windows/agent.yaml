# Generated from deploy/helm by `make manifests`. Do not edit.
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: nodeconfig-agent-windows, namespace: "nodeconfig-system" }
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: nodeconfig-agent-windows}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels: {"app.kubernetes.io/name":"nodeconfig-agent-windows"}
    spec:
      serviceAccountName: nodeconfig-agent
      priorityClassName: system-node-critical
      hostNetwork: true
      securityContext:
        windowsOptions: {hostProcess: true, runAsUserName: 'NT AUTHORITY\SYSTEM'}
      # A change that is under way is finished first.
      terminationGracePeriodSeconds: 300
      nodeSelector: {"kubernetes.io/os":"windows"}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: nodeconfig.dev/agent, operator: NotIn, values: [host]}
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: "nodeconfig-windows"
          command: ['%CONTAINER_SANDBOX_MOUNT_POINT%\nodeconfig.exe', agent]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - {name: NODECONFIG_LOG, value: info }
            - {name: NODECONFIG_LOG_FORMAT, value: text }
          resources: {"requests":{"cpu":"5m","memory":"32Mi"}}
