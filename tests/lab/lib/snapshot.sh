# shellcheck shell=bash
# Saves the whole lab at one moment, etcd along with each guest's disk and memory, and starts it again from there.

SNAPSHOTS=$CACHE/snapshots

guests() { find "$STATE" -mindepth 1 -maxdepth 1 -name 'n[1-7]' -printf '%f\n'; }

monitor() { printf '%s\n' "${@:2}" | socat -t 300 - "UNIX-CONNECT:$STATE/$1.monitor"; } # node command...

# Ends the lab.
save() { # name stamp
  local node snapshot=$SNAPSHOTS/$1
  for node in $(guests); do hang_up "$node"; done
  # A guest that is still running hears its watches end. One that is not would wait on them for minutes.
  stop_daemon apiserver
  await have_all_heard
  for node in $(guests); do monitor "$node" stop >/dev/null; done
  for node in $(guests); do
    monitor "$node" 'migrate_set_parameter max-bandwidth 100G' "migrate \"exec:cat >'$STATE/$node/memory'\"" >/dev/null
    await is_migrated "$node"
    monitor "$node" quit >/dev/null
    await is_stopped "$node"
  done
  stop_everything
  rm -rf --one-file-system "$snapshot" "$STATE"/*.{log,monitor}
  install -d -m 700 "$SNAPSHOTS"
  mv "$STATE" "$snapshot"
  echo "$2" >"$snapshot/stamp"
}

have_all_heard() { [[ -z $(inside ss -Htn state established state fin-wait-1 sport = :443) ]]; }
is_migrated() { monitor "$1" 'info migrate' | grep -q 'status: completed'; }
has_loaded() { monitor "$1" 'info status' | grep -q 'status: paused[^(]*$'; }

wake() {
  await has_loaded "$1"
  monitor "$1" cont >/dev/null
  # Its clock stood still. The first command opens the connection, so that the second is not late.
  await on_node "$1" true
  on_node "$1" date -s "@$EPOCHREALTIME" >/dev/null
}

restore() {
  local node job jobs=() snapshot=$SNAPSHOTS/$1
  down
  install -d -m 700 "$STATE"
  tar -C "$snapshot" -cS --exclude={base,disk,memory,stamp} . | tar -C "$STATE" -x
  create_network
  for node in $(guests); do
    qemu-img create -qf qcow2 -b "$snapshot/$node/disk" -F qcow2 "$STATE/$node/disk"
    plug_in "$node"
    power_on "$node" -incoming "exec:cat '$snapshot/$node/memory'"
  done
  start_etcd
  start_apiserver
  start_controllers
  for node in $(guests); do
    wake "$node" &
    jobs+=($!)
  done
  for job in "${jobs[@]}"; do wait "$job"; done
}

is_current() { [[ -f $SNAPSHOTS/$1/stamp && $(<"$SNAPSHOTS/$1/stamp") == "$2" ]]; } # name stamp

# Changes with these files, with the lab's own, and every week, which is well before the certificates expire.
stamp_of() {
  { date +%G%V; echo "$VERSION $ACCELERATOR"; qemu-system-x86_64 --version; } |
    cat - <(find "$HERE"/{lab,lib,node,coredns.yaml} "$@" -type f -print0 | sort -z | xargs -0 cat) | cksum
}

# Two nodes that run this image. Booting them and installing it is done once, for as long as nothing changes.
fresh() { # image.tar [networked]
  local booted installed base=booted name=installed
  prepare
  booted=$(stamp_of) installed=$(stamp_of "$1" "$PROJECT"/{crds,deploy})
  if ! is_current booted "$booted"; then
    rm -f "$SNAPSHOTS"/*/stamp
    up 2
    save booted "$booted"
  fi
  if [[ ${2:-} == networked ]]; then
    base=networked name=networked-installed
    if ! is_current networked "$booted"; then
      rm -f "$SNAPSHOTS/$name/stamp"
      restore booted
      start_network
      save networked "$booted"
    fi
  fi
  if ! is_current "$name" "$installed"; then
    restore "$base"
    # Tests restart, drain and cut off n1, and a real controller seldom shares the node that it changes.
    deploy "$1" n2 >/dev/null
    await has_reported n1
    await has_reported n2
    save "$name" "$installed"
  fi
  restore "$name"
}

# The inventory has /configz once the agent has been able to ask its kubelet.
has_reported() { inside kubectl get "nodeconfigstate/$1" -o 'jsonpath={.status.inventory}' | grep -q healthzPort; }

# The control plane, with nodeconfig's CRDs and permissions, and with no node.
fresh_control_plane() {
  local stamp
  prepare
  stamp=$(stamp_of "$PROJECT"/{crds,deploy})
  if ! is_current control-plane "$stamp"; then
    bare
    # Simulated nodes send no heartbeats.
    echo '*,-node-lifecycle-controller' >"$STATE/controllers"
    inside kubectl apply --server-side -k "$PROJECT/deploy" >/dev/null
    inside kubectl -n nodeconfig-system scale deployment/nodeconfig-controller --replicas=0 >/dev/null
    inside kubectl create serviceaccount default >/dev/null
    inside kubectl wait crd --all --for=condition=Established >/dev/null
    save control-plane "$stamp"
  fi
  restore control-plane
}
