# shellcheck shell=bash
# Writes container images into the OCI layout $layout, with no container engine. The same input gives the same bytes.
# Sourced.

archive() { tar --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner --mode=go=rX "$@"; }

# Files standard input under its digest, which it leaves in $digest, with a descriptor in $fields.
store() { # media-type
  local blobs=${layout:?}/blobs/sha256
  mkdir -p "$blobs"
  cat >"$blobs/new"
  digest=$(sha256sum "$blobs/new" | cut -d' ' -f1)
  fields="\"mediaType\": \"application/vnd.oci.image.$1\", \"digest\": \"sha256:$digest\",
    \"size\": $(stat -c %s "$blobs/new")"
  mv "$blobs/new" "$blobs/$digest"
}

# Leaves the digests of its layer and config in $layer and $config, and its manifest's descriptor in $fields.
store_image() { # layer.tar[.gz] os architecture config-as-json
  local content layer_fields kind=tar
  [[ $1 != *.gz ]] || kind=tar+gzip
  content=$(gzip -cdf "$1" | sha256sum | cut -d' ' -f1)
  store "layer.v1.$kind" <"$1"
  # shellcheck disable=SC2034
  layer=$digest layer_fields=$fields
  store config.v1+json <<JSON
{"architecture": "$3", "os": "$2",
 "config": $4,
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$content"]}}
JSON
  # shellcheck disable=SC2034
  config=$digest
  store manifest.v1+json <<JSON
{"schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json",
 "config": {$fields}, "layers": [{$layer_fields}]}
JSON
}

# Makes what $fields describes the layout's one entry.
name_it() { # name:tag
  echo '{"imageLayoutVersion": "1.0.0"}' >"$layout/oci-layout"
  cat >"$layout/index.json" <<JSON
{"schemaVersion": 2, "manifests": [{$fields, "annotations":
  {"io.containerd.image.name": "$1", "org.opencontainers.image.ref.name": "${1##*:}"}}]}
JSON
}
