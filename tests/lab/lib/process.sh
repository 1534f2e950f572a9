# shellcheck shell=bash
# Starts, finds and stops processes in the lab's network namespace.

inside() { nsenter --net="/run/netns/$NETNS" "$@"; }

await() {
  local deadline=$((SECONDS + 300))
  until "$@" </dev/null >/dev/null 2>&1; do
    ((SECONDS < deadline)) || die "waited five minutes for: $*; the logs are in $STATE"
    sleep 0.5
  done
}

start_daemon() { # name command...
  setsid nsenter --net="/run/netns/$NETNS" "${@:2}" </dev/null >>"$STATE/$1.log" 2>&1 &
  echo $! >"$STATE/$1.pid"
  disown $!
}

# Process ids get reused, so a recorded one counts only while it is in the lab's namespace.
is_stopped() { [[ ! -f $STATE/$1.pid || ! /proc/$(<"$STATE/$1.pid")/ns/net -ef /run/netns/$NETNS ]]; }

# Its first thread leaves the namespace while the others may still hold its ports and the lock on its disk.
has_ended() { ! grep -qs $'^State:\t[^ZX]' /proc/"$1"/task/*/status; } # pid

stop_daemon() {
  local pid
  if ! is_stopped "$1"; then
    pid=$(<"$STATE/$1.pid")
    kill -KILL "$pid"
    has_ended "$pid" || sleep 0.05
    await has_ended "$pid"
  fi
  rm -f "$STATE/$1.pid"
}
