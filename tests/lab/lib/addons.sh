# shellcheck shell=bash
# What pods need of a cluster: routes between its nodes, kube-proxy and CoreDNS. And a Prometheus and a registry.

DNS_ADDRESS=$SERVICE_NET.10

route_pods() { # node
  local other
  for other in $(guests); do
    [[ $other == "$1" ]] || printf '[Route]\nDestination=%s\nGateway=%s\n' "$(pods_of "$other")" "$(address_of "$other")"
  done | on_node "$1" install -D -m 644 /dev/stdin /etc/systemd/network/lab.network.d/pods.conf
  for other in $(guests); do
    [[ $other == "$1" ]] || on_node "$1" ip route replace "$(pods_of "$other")" via "$(address_of "$other")"
  done
}

start_kube_proxy() { # node
  copy_to_node "$1" "$CACHE/kubelet-$VERSION/bin/kube-proxy" /usr/bin/kube-proxy
  copy_to_node "$1" "$STATE/kube-proxy.conf" /etc/kubernetes/kube-proxy.conf
  on_node "$1" install -m 644 /dev/stdin /etc/systemd/system/kube-proxy.service <<UNIT
[Service]
ExecStart=/usr/bin/kube-proxy --kubeconfig=/etc/kubernetes/kube-proxy.conf --cluster-cidr=$POD_NET.0/24 --conntrack-max-per-core=0
Restart=always

[Install]
WantedBy=multi-user.target
UNIT
  on_node "$1" systemctl enable -q --now kube-proxy
}

use_cluster_dns() { # node
  on_node "$1" sh -c "printf 'clusterDNS: [$DNS_ADDRESS]\nclusterDomain: cluster.local\n' >>/var/lib/kubelet/config.yaml"
  on_node "$1" systemctl restart kubelet
  await_node "$1"
}

# With the libraries that it is linked to, if any.
pack_coredns() { # output
  local library tree=$STATE/coredns program=$CACHE/coredns/bin/coredns
  install -D "$program" "$tree/coredns"
  for library in $(ldd "$program" 2>/dev/null | grep -o '/[^ ]*'); do install -D "$library" "$tree$library"; done
  "$PROJECT/scripts/pack-image" "$tree" lab.invalid/coredns:1 '["/coredns", "-conf", "/etc/coredns/Corefile"]' "$1"
  rm -r "$tree"
}

# One CoreDNS, on n2, so that a test can change both a node that has it and one that reaches it across the network.
start_network() {
  local node job jobs=()
  need_conda coredns coredns
  kubeconfig_for kube-proxy /CN=system:kube-proxy >"$STATE/kube-proxy.conf"
  pack_coredns "$STATE/coredns.tar"
  for node in $(guests); do
    { route_pods "$node" && start_kube_proxy "$node" && use_cluster_dns "$node"; } &
    jobs+=($!)
  done
  for job in "${jobs[@]}"; do wait "$job"; done
  load_image n2 "$STATE/coredns.tar"
  rm "$STATE/coredns.tar"
  sed "s/@DNS@/$DNS_ADDRESS/" "$HERE/coredns.yaml" | inside kubectl apply --server-side -f - >/dev/null
  inside kubectl -n kube-system rollout status deployment/coredns --timeout=300s >/dev/null
}

# It scrapes each kubelet, and pods reach it at the address of the `kubernetes` Service.
start_prometheus() {
  local node
  need_unpacked prometheus prometheus
  {
    echo "global: {scrape_interval: 10s}"
    echo "scrape_configs:"
    echo "- job_name: kubelet"
    echo "  scheme: https"
    echo "  tls_config: {cert_file: $STATE/admin.crt, key_file: $STATE/admin.key, insecure_skip_verify: true}"
    echo "  static_configs:"
    for node in $(guests); do echo "  - {targets: ['$(address_of "$node"):10250'], labels: {node: $node}}"; done
  } >"$STATE/prometheus.yaml"
  start_daemon prometheus "$CACHE/prometheus/usr/bin/prometheus" --config.file="$STATE/prometheus.yaml" \
    --storage.tsdb.path="$STATE/prometheus" --web.listen-address="$SERVICE_NET.1:9090"
  await inside curl -fs "http://$SERVICE_NET.1:9090/-/ready"
}

REGISTRY=$NODE_NET.1:5000
REGISTRY_LOGIN=lab:open-sesame

ask_the_registry() { inside curl -fsS --cacert "$STATE/registry.crt" -u "$REGISTRY_LOGIN" "$@"; }

push_image() { # repository image.tar
  local blob upload manifest layout=$STATE/layout repository=https://$REGISTRY/v2/$1
  mkdir -p "$layout" && tar -C "$layout" -xf "$2"
  for blob in "$layout"/blobs/sha256/*; do
    upload=$(ask_the_registry -X POST -w '%header{location}' "$repository/blobs/uploads/")
    ask_the_registry -T "$blob" "$upload&digest=sha256:${blob##*/}"
  done
  manifest=$(grep -oE '[0-9a-f]{64}' "$layout/index.json")
  ask_the_registry -H 'Content-Type: application/vnd.oci.image.manifest.v1+json' \
    -T "$layout/blobs/sha256/$manifest" "$repository/manifests/1"
}

# It is its own CA, in registry.crt.
start_registry() {
  need_unpacked docker-registry docker-registry
  new_certificate registry /CN=registry -addext "subjectAltName=IP:${REGISTRY%:*}"
  perl -e 'print "$ARGV[0]:", crypt($ARGV[1], q($2b$04$) . "." x 22)' "${REGISTRY_LOGIN%:*}" "${REGISTRY_LOGIN#*:}" \
    >"$STATE/htpasswd"
  cat >"$STATE/registry.yaml" <<YAML
version: 0.1
storage: {filesystem: {rootdirectory: $STATE/registry}}
auth: {htpasswd: {realm: lab, path: $STATE/htpasswd}}
http: {addr: "$REGISTRY", tls: {certificate: $STATE/registry.crt, key: $STATE/registry.key}}
YAML
  start_daemon registry "$CACHE/docker-registry/usr/bin/docker-registry" serve "$STATE/registry.yaml"
  await ask_the_registry "https://$REGISTRY/v2/"
  install -D "$BASE/bin/busybox" "$STATE/pulled/bin/sleep"
  "$PROJECT/scripts/pack-image" "$STATE/pulled" pulled:1 '["/bin/sleep", "9999"]' "$STATE/pulled.tar"
  push_image library/pulled "$STATE/pulled.tar"
}
