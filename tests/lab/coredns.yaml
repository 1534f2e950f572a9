# The lab's resolver. It knows the cluster's own names, and forwards nothing.
apiVersion: v1
kind: ServiceAccount
metadata: {name: coredns, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: coredns}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
subjects:
  - {kind: ServiceAccount, name: coredns, namespace: kube-system}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: coredns, namespace: kube-system}
data:
  Corefile: |
    .:53 {
      ready
      kubernetes cluster.local
    }
---
apiVersion: v1
kind: Service
metadata: {name: kube-dns, namespace: kube-system}
spec:
  clusterIP: "@DNS@"
  selector: {app: coredns}
  ports:
    - {name: dns, port: 53, protocol: UDP}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: coredns, namespace: kube-system}
spec:
  selector:
    matchLabels: {app: coredns}
  template:
    metadata:
      labels: {app: coredns}
    spec:
      nodeName: n2
      serviceAccountName: coredns
      dnsPolicy: Default
      terminationGracePeriodSeconds: 1
      volumes:
        - {name: config, configMap: {name: coredns}}
      containers:
        - name: coredns
          image: lab.invalid/coredns:1
          volumeMounts:
            - {name: config, mountPath: /etc/coredns}
          readinessProbe:
            httpGet: {path: /ready, port: 8181}
            periodSeconds: 5
            timeoutSeconds: 10
