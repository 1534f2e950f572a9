# shellcheck shell=bash
# Installs the programs that the lab, the tests and CI need, and says so before it does. Sourced.

CACHE=${NODECONFIG_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/nodeconfig-lab}
MICROMAMBA_URL=${MICROMAMBA_URL:-https://github.com/mamba-org/micromamba-releases/releases/download/2.9.0-0/micromamba-linux-64}
MICROMAMBA_SHA256=366cd9cd8be14df1ab8ed50352a82111082a36686b2d389fdb79a92c3fafb3e3

say() { printf '==> %s\n' "$*" >&2; }
die() { printf 'error: %s\n' "$*" >&2; exit 1; }

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

need_packages() {
  local package missing=()
  command -v dpkg-query >/dev/null || die "this needs Debian, to install: $*"
  for package in "$@"; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "Installing with apt-get: ${missing[*]}"
  # One unreachable third-party source must not stop us; the install says if a package is missing.
  as_root apt-get update -qq >&2 || true
  as_root env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=600 install -qqy --no-install-recommends \
    "${missing[@]}" >/dev/null
}

# For a package that would start a server if it were installed. It takes the first that apt has.
need_unpacked() { # program package...
  local package
  [[ -x $CACHE/$1/usr/bin/$1 ]] && return
  say "Unpacking $1 from apt into $CACHE/$1"
  as_root apt-get update -qq >&2 || true
  rm -rf "${CACHE:?}/$1" && mkdir -p "$CACHE/$1"
  for package in "${@:2}"; do
    (cd "$CACHE/$1" && apt-get download -qq "$package" 2>/dev/null && dpkg -x ./*.deb . && rm ./*.deb) && return
  done
  die "apt has no package with $1"
}

need_micromamba() {
  PATH=$PATH:$CACHE/bin
  command -v micromamba >/dev/null && return
  need_packages curl ca-certificates
  say "Downloading micromamba into $CACHE/bin"
  mkdir -p "$CACHE/bin"
  curl -fsSL --retry 3 -o "$CACHE/bin/micromamba.new" "$MICROMAMBA_URL" ||
    die "cannot download $MICROMAMBA_URL; put micromamba on PATH and run this again"
  sha256sum --check --status <<<"$MICROMAMBA_SHA256  $CACHE/bin/micromamba.new" ||
    die "$MICROMAMBA_URL has the wrong checksum; put micromamba on PATH and run this again"
  chmod +x "$CACHE/bin/micromamba.new"
  mv "$CACHE/bin/micromamba.new" "$CACHE/bin/micromamba"
}

need_conda() { # directory-name package...
  local prefix=$CACHE/$1
  [[ -f $prefix/.complete ]] && return
  need_micromamba
  say "Installing from conda-forge into $prefix: ${*:2}"
  rm -rf "$prefix"
  micromamba create -qy -p "$prefix" --override-channels -c conda-forge "${@:2}" >&2
  touch "$prefix/.complete"
}
