#!/bin/bash
# Runs in a guest: waits until a change has come to STEP, and stops the agent there.
#   trap.bash STEP
journal=/var/lib/nodeconfig/journal.json defaults=/etc/default/kubelet
exec 3<> <(:)

# Builtins only, since starting a program would take longer than some steps last.
look() {
  text='' flags='' kubelet=''
  read -rd '' text <$journal
  read -rd '' flags <$defaults
  read -r kubelet </sys/fs/cgroup/system.slice/kubelet.service/cgroup.procs
} 2>/dev/null

journalled() { [[ $text == *'"transaction": {'* ]]; }
armed() { [[ -L /etc/systemd/system/multi-user.target.wants/nodeconfig-guard.service ]]; }
written() { [[ $flags != "$old_flags" ]]; }
restarted() { [[ -n $kubelet && $kubelet != "$old_kubelet" ]]; }
healthy() { { : <>/dev/tcp/127.0.0.1/10248; } 2>/dev/null; }
rolling_back() { [[ $text == *rollingBack* ]] && old_kubelet=$kubelet; }
put_back() { ! written; }
restarted_back() { restarted; }
pod_before() {
  local pod
  for pod in /var/log/pods/*_nodeconfig-check-*; do
    [[ -d $pod && $old_pods != *"$pod"* ]] && old_pods+=" $pod" && return
  done
}
pod_after() { pod_before; }
set_aside() { compgen -G '/var/lib/kubelet/*.nodeconfig-old' >/dev/null; }
runtime_stopped() { [[ ! -d /proc/$old_runtime ]]; }
runtime_restarted() { [[ /run/containerd/containerd.sock -nt $journal ]]; }
watched() { ! journalled; }

case $1 in
  pod_* | watched) steps=(pod_before journalled restarted pod_after watched) ;;
  runtime_*) steps=(journalled runtime_stopped runtime_restarted) ;;
  set_aside) steps=(journalled set_aside) ;;
  *) steps=(journalled armed written restarted healthy rolling_back put_back restarted_back) ;;
esac

until agent=$(pgrep -f '^/nodeconfig agent'); do sleep 1; done
look
old_flags=$flags old_kubelet=$kubelet old_pods=$(echo /var/log/pods/*) old_runtime=$(pgrep -ox containerd)
echo waiting
for step in "${steps[@]}"; do
  until look; $step; do read -rt 0.01 -u 3; done
  [[ $step != "$1" ]] || break
done
kill -STOP "$agent"
echo "$agent"
