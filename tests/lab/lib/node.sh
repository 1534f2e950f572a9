# shellcheck shell=bash
# A node's life: power, network and remote commands. Its systemd, containerd and kubelet run on the
# guest's kernel in QEMU, never on the host's.

address_of() { echo "$NODE_NET.$((10 + ${1#n}))"; }
pods_of() { echo "$POD_NET.$((32 * ${1#n}))/27"; }
kind_of() { cat "$STATE/$1/kind"; }

on_node() {
  inside ssh -q -F none -i "$STATE/ssh" -o BatchMode=yes -o StrictHostKeyChecking=no \
    -o UserKnownHostsFile=/dev/null -o ConnectTimeout=20 -o ServerAliveInterval=10 \
    -o ControlMaster=auto -o ControlPersist=600 -o ControlPath="$STATE/$1.ssh" \
    "root@$(address_of "$1")" "$(printf '%q ' "${@:2}")"
}

hang_up() { ssh -q -F none -O exit -o ControlPath="$STATE/$1.ssh" "$1" 2>/dev/null || true; }

copy_to_node() { # node from to
  local mode
  mode=$(stat -Lc %a "$2")
  on_node "$1" install -D -m "$mode" /dev/stdin "$3" <"$2"
}

load_image() { on_node "$1" ctr -n k8s.io images import - <"$2" >/dev/null; }

# A VMware serial number and MAC prefix are all that the in-tree vSphere provider of an old kubelet
# needs on a worker, so the lab can run a real in-tree provider with no cloud behind it.
power_on() { # node [qemu option...]
  local kernel=("$STATE/$1"/system/boot/vmlinuz-*) initrd=("$STATE/$1"/system/boot/initrd.img-*) id=0${1#n}
  local disk=file=$STATE/$1/disk,format=qcow2 boot="root=/dev/vda console=ttyS0"
  local machine=(qemu-system-x86_64 -accel "$ACCELERATOR" -initrd "${initrd[0]}" -drive "$disk,if=virtio")
  is_stopped "$1" || return 0
  case $(kind_of "$1") in
    selinux) boot+=" security=selinux enforcing=1" ;;
    cgroup1) boot+=" systemd.unified_cgroup_hierarchy=0" ;;
    immutable) boot+=" init=/usr/local/sbin/immutable" ;;
    arm64)
      # It has no initrd, and NVMe is the one disk that its kernel needs no module for.
      machine=(qemu-system-aarch64 -M virt -cpu cortex-a72 -drive "$disk,if=none,id=disk" -device 'nvme,drive=disk,serial=1')
      boot="root=/dev/nvme0n1 rootwait console=ttyAMA0"
      ;;
  esac
  start_daemon "$1" "${machine[@]}" -m 2048 -nodefaults -display none -serial stdio \
    -monitor "unix:$STATE/$1.monitor,server,nowait" "${@:2}" \
    -kernel "${kernel[0]}" -append "$boot rw quiet mitigations=off systemd.hostname=$1" -device virtio-rng-pci \
    -smbios "type=1,serial=VMware-42 00 00 00 00 00 00 00-00 00 00 00 00 00 00 $id" \
    -netdev "tap,id=lan,ifname=$1,script=no,downscript=no" \
    -device "virtio-net-pci,netdev=lan,romfile=,mac=00:50:56:00:00:$id"
}

power_off() {
  hang_up "$1"
  stop_daemon "$1"
}

await_node() {
  await on_node "$1" curl -fsS http://127.0.0.1:10248/healthz
  [[ $(kind_of "$1") != arm64 ]] || return 0
  await inside kubectl wait "node/$1" --for=condition=Ready --timeout=30s
}

create_node() { # node version [kind]
  # The other in-tree providers would call an instance metadata address.
  [[ ${3:-} =~ ^(vsphere|equipped|selinux|cgroup1|docker|immutable|arm64)?$ ]] || usage
  [[ ! -e $STATE/$1 ]] || die "node $1 exists already"
  build_disk "$1" "$2" "${3:-}"
  plug_in "$1"
  power_on "$1"
}

plug_in() {
  inside ip -batch - <<BATCH
tuntap add $1 mode tap
link set $1 master lan up
route replace $(pods_of "$1") via $(address_of "$1")
BATCH
}

remove_node() {
  power_off "$1"
  inside ip link del "$1" 2>/dev/null || true
  rm -rf "${STATE:?}/$1"
  inside kubectl delete "node/$1" --ignore-not-found
  inside kubectl delete pods --all-namespaces --field-selector "spec.nodeName=$1" --force 2>/dev/null
}

boot_id() { on_node "$1" cat /proc/sys/kernel/random/boot_id; }
has_rebooted() { local now; now=$(boot_id "$1") && [[ $now != "$2" ]]; }

reboot_node() {
  local before
  before=$(boot_id "$1")
  on_node "$1" systemctl --no-block reboot || true
  hang_up "$1"
  await has_rebooted "$1" "$before"
  await_node "$1"
}

switch_kubelet() { # node version
  need_kubelet "$2"
  copy_to_node "$1" "$CACHE/kubelet-$2/bin/kubelet" /usr/bin/kubelet.new
  on_node "$1" sh -c 'mv /usr/bin/kubelet.new /usr/bin/kubelet && systemctl restart kubelet'
  await inside kubectl wait "node/$1" --timeout=30s --for="jsonpath={.status.nodeInfo.kubeletVersion}=v$2"
  await_node "$1"
}
