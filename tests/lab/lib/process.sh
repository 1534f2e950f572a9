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

stop_daemon() {
  is_stopped "$1" || kill -KILL "$(<"$STATE/$1.pid")"
  is_stopped "$1" || sleep 0.05
  await is_stopped "$1"
  rm -f "$STATE/$1.pid"
}
