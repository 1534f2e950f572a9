# shellcheck shell=bash
# The lab's network, certificates, etcd, API server, controller manager and scheduler.

new_certificate() { # name subject [openssl option...]
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30 -subj "$2" \
    -keyout "$STATE/$1.key" -out "$STATE/$1.crt" "${@:3}" 2>>"$STATE/openssl.log"
}

signed_certificate() {
  new_certificate "$@" -CA "$STATE/ca.crt" -CAkey "$STATE/ca.key" -addext basicConstraints=CA:FALSE
}

kubeconfig_for() { # name subject
  signed_certificate "$1" "$2"
  cat <<YAML
apiVersion: v1
kind: Config
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: $1}}]
clusters:
- name: lab
  cluster:
    server: $API
    certificate-authority-data: $(base64 -w0 "$STATE/ca.crt")
users:
- name: $1
  user:
    client-certificate-data: $(base64 -w0 "$STATE/$1.crt")
    client-key-data: $(base64 -w0 "$STATE/$1.key")
YAML
}

# The bridge also holds the address of the `kubernetes` Service. Pods then reach the API server with
# no kube-proxy, and deploy/ is installed just as users get it.
create_network() {
  ip netns add "$NETNS"
  inside ip -batch - <<BATCH
link set lo up
link add lan address 02:00:00:00:00:01 type bridge
address add $NODE_NET.1/24 dev lan
address add $SERVICE_NET.1/32 dev lan
link set lan up
BATCH
}

start_api() {
  create_network
  ssh-keygen -q -t ed25519 -N '' -f "$STATE/ssh"
  new_certificate ca /CN=nodeconfig-lab
  signed_certificate apiserver /CN=apiserver -addext "subjectAltName=IP:$NODE_NET.1,IP:$SERVICE_NET.1"
  kubeconfig_for admin /O=system:masters/CN=admin >"$KUBECONFIG"
  openssl genrsa -out "$STATE/tokens.key" 2048 2>>"$STATE/openssl.log"
  cat >"$STATE/audit.yaml" <<YAML
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules: [{level: Metadata, verbs: [create, update, patch, delete, deletecollection]}]
YAML
  echo '*' >"$STATE/controllers"
  start_etcd
  start_apiserver
}

start_etcd() {
  start_daemon etcd etcd --data-dir "$STATE/etcd" --listen-client-urls http://127.0.0.1:2379 \
    --advertise-client-urls http://127.0.0.1:2379 --quota-backend-bytes $((8 << 30))
}

start_controllers() {
  start_daemon controller-manager kube-controller-manager --kubeconfig="$KUBECONFIG" \
    --controllers="$(<"$STATE/controllers")" --leader-elect=false --secure-port=0 --root-ca-file="$STATE/ca.crt" \
    --cluster-signing-cert-file="$STATE/ca.crt" --cluster-signing-key-file="$STATE/ca.key" \
    --service-account-private-key-file="$STATE/tokens.key" --flex-volume-plugin-dir="$STATE/flex"
  start_daemon scheduler kube-scheduler --kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0
}

start_apiserver() {
  is_stopped apiserver || return 0
  # Go lets its heap double, and with 15,000 nodes that would take all of 24 GiB.
  GOMEMLIMIT=$(awk '/^MemTotal/ {printf "%dKiB", $2 * 0.55}' /proc/meminfo) \
    start_daemon apiserver kube-apiserver --etcd-servers=http://127.0.0.1:2379 \
    --advertise-address="$NODE_NET.1" --secure-port=443 \
    --service-cluster-ip-range="$SERVICE_NET.0/24" --allow-privileged \
    --authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction \
    --client-ca-file="$STATE/ca.crt" --enable-bootstrap-token-auth \
    --tls-cert-file="$STATE/apiserver.crt" --tls-private-key-file="$STATE/apiserver.key" \
    --kubelet-client-certificate="$STATE/admin.crt" --kubelet-client-key="$STATE/admin.key" \
    --kubelet-preferred-address-types=InternalIP --service-account-issuer="$API" \
    --service-account-key-file="$STATE/tokens.key" \
    --service-account-signing-key-file="$STATE/tokens.key" \
    --audit-policy-file="$STATE/audit.yaml" --audit-log-path="$STATE/audit.log" --audit-log-maxsize=4096
  # kubectl is slow to start, and would take a core from the server that it waits for.
  await inside curl -fs --cacert "$STATE/ca.crt" "$API/readyz"
}

start_nodeconfig() { # name port binary
  local token
  token=$(inside kubectl -n nodeconfig-system create token nodeconfig-controller)
  sed "/client-key-data/d; s/client-certificate-data: .*/token: $token/" "$KUBECONFIG" >"$STATE/$1.conf"
  start_daemon "$1" env "HOSTNAME=$1" "$3" controller --kubeconfig "$STATE/$1.conf" --port "$2"
}

stop_ccm() {
  stop_daemon ccm
  inside kubectl -n kube-system delete lease/cloud-controller-manager --ignore-not-found
}
