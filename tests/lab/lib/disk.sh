# shellcheck shell=bash
# Builds a node's disk: a cached Debian system, the files in node/ and node-KIND/, a kubelet and an identity.

BASE=$(system_for '')

need_kubelet() { need_conda "kubelet-$1" "kubernetes-node=$1"; }

# One image serves as the pod sandbox and as a workload.
pack_busybox() { # node output
  local applet tree=$STATE/$1/busybox
  install -D "$BASE/bin/busybox" "$tree/bin/busybox"
  for applet in sh sleep cat ls stat; do ln -sf busybox "$tree/bin/$applet"; done
  "$PROJECT/scripts/pack-image" "$tree" lab.invalid/busybox:1 '["/bin/sleep", "1000000"]' "$2"
}

write_own_files() ( # node version directory kind
  local node=$1 own=$3 unit
  umask 022
  cp -r "$HERE/node" "$own"
  [[ ! -d $HERE/node-$4 ]] || cp -r "$HERE/node-$4/." "$own"
  chmod -R go=rX "$own"
  find "$own" -type f -exec sed -i "s|@NODE@|$node|; s|@ADDRESS@|$(address_of "$node")|
    s|@GATEWAY@|$NODE_NET.1|; s|@SERVICES@|$SERVICE_NET.0/24|; s|@PODS@|$(pods_of "$node")|" {} +
  [[ $4 != vsphere ]] || sed -i "s/--node-ip=[0-9.]*/--cloud-provider=$4/" "$own/var/lib/kubelet/kubeadm-flags.env"
  [[ $4 == arm64 ]] || install -D "$CACHE/kubelet-$2/bin/kubelet" "$own/usr/bin/kubelet"
  install -D -m 644 "$STATE/ca.crt" "$own/etc/kubernetes/pki/ca.crt"
  install -D -m 600 "$STATE/ssh.pub" "$own/root/.ssh/authorized_keys"
  kubeconfig_for "$node" "/O=system:nodes/CN=system:node:$node" >"$own/etc/kubernetes/kubelet.conf"
  : >"$own/etc/resolv.conf"
  pack_busybox "$node" "$own/opt/busybox.tar"
  mkdir -p "$own/etc/systemd/system/multi-user.target.wants"
  for unit in kubelet systemd-networkd; do
    ln -s "/usr/lib/systemd/system/$unit.service" "$own/etc/systemd/system/multi-user.target.wants"
  done
)

# Only the guest ever loads the policy. Here the labels are plain attributes.
label() { # root
  chroot "$1" semodule --noreload --install /etc/selinux/lab.cil
  chroot "$1" setfiles -Fm /etc/selinux/default/contexts/files/file_contexts /
}

build_disk() { # node version kind
  local own=$STATE/$1/own root=$STATE/$1/root
  build_system "$3"
  [[ $3 != arm64 ]] || need_packages qemu-system-arm
  need_kubelet "$2"
  mkdir "$STATE/$1"
  ln -s "$(system_for "$3")" "$STATE/$1/system"
  echo "$3" >"$STATE/$1/kind"
  write_own_files "$1" "$2" "$own" "$3"
  cp -al "$STATE/$1/system/." "$root"
  cp -a --remove-destination "$own/." "$root"
  [[ $3 != selinux ]] || label "$root"
  mke2fs -qF -t ext4 -d "$root" "$STATE/$1/base" 4G >/dev/null
  qemu-img create -qf qcow2 -b base -F raw "$STATE/$1/disk"
  rm -rf --one-file-system "$own" "$root"
}
