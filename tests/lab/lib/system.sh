# shellcheck shell=bash
# The Debian systems that the nodes' disks are made from. Each is built when a guest first needs it, and cached.

GUEST_PACKAGES=linux-image-cloud-amd64,systemd,systemd-sysv,udev,dbus,kmod,mount,procps,iproute2
GUEST_PACKAGES+=,containerd,runc,containernetworking-plugins,iptables
GUEST_PACKAGES+=,busybox-static,curl,python3,openssh-server
ARM_PACKAGES=linux-image-cloud-arm64,systemd,systemd-sysv,udev,dbus,kmod,mount,procps,curl,python3,openssh-server
ARM_PACKAGES+=,base-files,base-passwd,bash,dash,coreutils,findutils,grep,sed,util-linux,libc-bin
# Debian 13 has containerd 1.7, so version 2 comes from the next release. Nothing else does.
# shellcheck disable=SC2016 # mmdebstrap's shell expands it.
OFFER_FORKY='cd "$1/etc/apt" && sed -n "1s/trixie/forky/p" sources.list >sources.list.d/forky.list &&
  printf "Package: *\nPin: release n=forky\nPin-Priority: 1\n" >preferences.d/forky'

packages_for() { # kind
  case $1 in
    equipped) echo "$GUEST_PACKAGES,podman,nfs-kernel-server,python3-grpcio" ;;
    docker) echo "$GUEST_PACKAGES,docker.io" ;;
    selinux) echo "${GUEST_PACKAGES/containerd/containerd/forky},selinux-policy-default,selinux-utils,policycoreutils" ;;
    arm64) echo "$ARM_PACKAGES" ;;
    *) echo "$GUEST_PACKAGES" ;;
  esac
}

system_for() { echo "$CACHE/debian-$(packages_for "$1" | cksum | cut -d' ' -f1)"; } # kind

# No arm64 program can run here, so no package is configured. This is as much of that as a boot needs.
configure_unpacked() { # system
  local directory kernel=("$1"/boot/vmlinuz-*)
  for directory in bin sbin lib; do
    [[ ! -L $1/$directory ]] || continue
    cp -al "$1/$directory" "$1/usr"
    rm -r "${1:?}/$directory"
    ln -s "usr/$directory" "$1/$directory"
  done
  cp "$1/usr/share/base-passwd/passwd.master" "$1/etc/passwd"
  cp "$1/usr/share/base-passwd/group.master" "$1/etc/group"
  echo 'u sshd - - /run/sshd' >"$1/usr/lib/sysusers.d/sshd.conf"
  : >"$1/etc/ssh/sshd_config"
  : >"$1/etc/machine-id"
  ssh-keygen -qt ed25519 -N '' -f "$1/etc/ssh/ssh_host_ed25519_key"
  install -d "$1/etc/systemd/system/multi-user.target.wants"
  ln -s /usr/lib/systemd/system/ssh.service "$1/etc/systemd/system/multi-user.target.wants"
  depmod -b "$1" "${kernel[0]##*/vmlinuz-}"
}

build_system() { # kind
  local system setting suite=bookworm options=(--variant=essential)
  system=$(system_for "$1")
  [[ -d $system ]] && return
  if [[ $1 == selinux ]]; then
    suite=trixie options+=(--setup-hook="$OFFER_FORKY")
    # An index is judged by its date as this machine's own apt would judge it.
    while read -r setting; do options+=(--aptopt="$setting"); done < <(apt-config dump Acquire::Check-{Valid-Until,Date})
  fi
  [[ $1 != arm64 ]] || { options=(--variant=extract --architectures=arm64) && need_packages kmod; }
  say "Building a Debian $suite system for the nodes in $system (once, a few minutes)"
  rm -rf --one-file-system "$system.new"
  mmdebstrap --quiet "${options[@]}" --include="$(packages_for "$1")" \
    --keyring=/usr/share/keyrings/debian-archive-keyring.gpg "$suite" "$system.new"
  [[ $1 != arm64 ]] || configure_unpacked "$system.new"
  rm -f "$system.new"/etc/{hostname,hosts,resolv.conf}
  # A test starts those that it needs.
  find "$system.new/etc/systemd/system" -type l \( -name 'podman*' -o -name 'nfs-server*' -o -name 'rpcbind*' \) -delete
  mv "$system.new" "$system"
}
