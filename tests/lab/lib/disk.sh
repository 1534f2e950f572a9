# shellcheck shell=bash
# Builds a node's disk: a cached Debian system, the files in node/, a kubelet and an identity.

GUEST_PACKAGES=linux-image-cloud-amd64,systemd,systemd-sysv,udev,dbus,kmod,mount,procps,iproute2
GUEST_PACKAGES+=,containerd,runc,containernetworking-plugins,iptables
GUEST_PACKAGES+=,busybox-static,curl,python3,openssh-server
BASE=$CACHE/debian-$(cksum <<<"$GUEST_PACKAGES" | cut -d' ' -f1)

build_base_system() {
  [[ -d $BASE ]] && return
  say "Building a Debian 12 system for the nodes in $BASE (once, a few minutes)"
  rm -rf --one-file-system "$BASE.new"
  mmdebstrap --quiet --variant=essential --include="$GUEST_PACKAGES" \
    --keyring=/usr/share/keyrings/debian-archive-keyring.gpg bookworm "$BASE.new"
  rm -f "$BASE.new"/etc/{hostname,hosts,resolv.conf}
  mv "$BASE.new" "$BASE"
}

need_kubelet() { need_conda "kubelet-$1" "kubernetes-node=$1"; }

# One image serves as the pod sandbox and as a workload.
pack_busybox() { # node output
  local applet tree=$STATE/$1/busybox
  install -D "$BASE/bin/busybox" "$tree/bin/busybox"
  for applet in sh sleep cat ls stat; do ln -sf busybox "$tree/bin/$applet"; done
  "$PROJECT/scripts/pack-image" "$tree" lab.invalid/busybox:1 '["/bin/sleep", "1000000"]' "$2"
}

write_own_files() ( # node version directory provider
  local node=$1 own=$3 unit
  umask 022
  cp -r "$HERE/node" "$own"
  chmod -R go=rX "$own"
  find "$own" -type f -exec sed -i "s|@NODE@|$node|; s|@ADDRESS@|$(address_of "$node")|
    s|@GATEWAY@|$NODE_NET.1|; s|@SERVICES@|$SERVICE_NET.0/24|; s|@PODS@|$(pods_of "$node")|" {} +
  [[ -z $4 ]] || sed -i "s/--node-ip=[0-9.]*/--cloud-provider=$4/" "$own/var/lib/kubelet/kubeadm-flags.env"
  install -D "$CACHE/kubelet-$2/bin/kubelet" "$own/usr/bin/kubelet"
  install -D -m 644 "$STATE/ca.crt" "$own/etc/kubernetes/pki/ca.crt"
  install -D -m 600 "$STATE/ssh.pub" "$own/root/.ssh/authorized_keys"
  kubeconfig_for "$node" "/O=system:nodes/CN=system:node:$node" >"$own/etc/kubernetes/kubelet.conf"
  : >"$own/etc/resolv.conf"
  pack_busybox "$node" "$own/opt/busybox.tar"
  mkdir -p "$own/etc/systemd/system/multi-user.target.wants"
  for unit in kubelet systemd-networkd; do
    ln -s "/usr/lib/systemd/system/$unit.service" "$own/etc/systemd/system/multi-user.target.wants"
  done
  # What lab-reset puts back.
  tar -C "$own" -cf "$own/opt/kubelet-files.tar" etc/default/kubelet var/lib/kubelet \
    usr/lib/systemd/system/kubelet.service{,.d}
)

build_disk() { # node version provider
  local own=$STATE/$1/own root=$STATE/$1/root
  need_kubelet "$2"
  mkdir "$STATE/$1"
  write_own_files "$1" "$2" "$own" "$3"
  cp -al "$BASE" "$root"
  cp -a --remove-destination "$own/." "$root"
  mke2fs -qF -t ext4 -d "$root" "$STATE/$1/disk" 4G >/dev/null
  rm -rf --one-file-system "$own" "$root"
}
