# shellcheck shell=bash
# A real `kubeadm join`. The lab's control plane is not kubeadm's, so it is given what `kubeadm init` would leave.

invite() { # token
  local role joiners=system:bootstrappers
  for role in system:node-bootstrapper system:certificates.k8s.io:certificatesigningrequests:nodeclient view; do
    inside kubectl create clusterrolebinding "lab:$role" --clusterrole="$role" --group=$joiners --dry-run=client -o yaml |
      inside kubectl apply -f -
  done
  sed '/^users:/,$d; /context/d; s/name: lab/name: ""/' "$KUBECONFIG" |
    inside kubectl -n kube-public create configmap cluster-info --from-file=kubeconfig=/dev/stdin --dry-run=client -o yaml |
    inside kubectl apply -f -
  inside kubectl -n kube-system apply -f - <<YAML
apiVersion: v1
kind: Secret
metadata: {name: bootstrap-token-${1%.*}}
type: bootstrap.kubernetes.io/token
stringData: {token-id: "${1%.*}", token-secret: "${1#*.}", usage-bootstrap-authentication: "true"}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: kubeadm-config}
data:
  ClusterConfiguration: |
    apiVersion: kubeadm.k8s.io/v1beta4
    kind: ClusterConfiguration
    kubernetesVersion: v$VERSION
    networking: {serviceSubnet: $SERVICE_NET.0/24}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: kubelet-config}
data:
  kubelet: |
    apiVersion: kubelet.config.k8s.io/v1beta1
    kind: KubeletConfiguration
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "lab:get-nodes", labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}}
rules: [{apiGroups: [""], resources: [nodes], verbs: [get]}]
YAML
}

join_node() {
  local token
  token=$(openssl rand -hex 3).$(openssl rand -hex 8)
  invite "$token" >/dev/null
  copy_to_node "$1" "$CACHE/kubelet-$VERSION/bin/kubeadm" /usr/bin/kubeadm
  sed "/client-key-data/d; s/client-certificate-data: .*/token: $token/" "$KUBECONFIG" | on_node "$1" tee /root/cluster.conf >/dev/null
  on_node "$1" bash -e <<SCRIPT
systemctl stop kubelet
rm -rf /etc/kubernetes /var/lib/kubelet/{config.yaml,kubeadm-flags.env,pki}
sed -i 's|=--kubeconfig|=--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig|' \
  /usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf
echo KUBELET_EXTRA_ARGS=--node-ip=$(address_of "$1") >/etc/default/kubelet
systemctl daemon-reload
SCRIPT
  inside kubectl delete "node/$1" --ignore-not-found
  # The lab has no registry to pull the sandbox's image from, and no conntrack.
  on_node "$1" kubeadm join --discovery-file=/root/cluster.conf --ignore-preflight-errors=all
  await_node "$1"
}
