# shellcheck shell=bash
# Argo CD's application controller and repo server, beside the control plane and with nodeconfig's health check.

# They read the git repository `git` in the lab's directory, which starts out empty.
start_argocd() {
  local kind
  need_packages git jq
  need_conda argocd argocd-cli=3.4
  need_conda redis redis-server

  # Argo CD needs these kinds to exist, and no schema for them.
  for kind in Application AppProject; do
    inside kubectl apply -f - <<YAML
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: ${kind,,}s.argoproj.io}
spec:
  group: argoproj.io
  scope: Namespaced
  names: {kind: $kind, plural: ${kind,,}s}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
YAML
  done
  await inside kubectl get appprojects,applications
  inside kubectl apply -f - <<YAML
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Namespace, metadata: {name: argocd}}
  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: argocd-cm, namespace: argocd, labels: {app.kubernetes.io/part-of: argocd}}
  - apiVersion: v1
    kind: Secret
    metadata: {name: argocd-secret, namespace: argocd, labels: {app.kubernetes.io/part-of: argocd}}
    stringData: {server.secretkey: lab}
  - apiVersion: argoproj.io/v1alpha1
    kind: AppProject
    metadata: {name: default, namespace: argocd}
    spec:
      sourceRepos: ["*"]
      destinations: [{server: "*", namespace: "*"}]
      clusterResourceWhitelist: [{group: "*", kind: "*"}]
YAML
  # As docs/gitops.md has it.
  inside kubectl -n argocd patch configmap argocd-cm --patch "$(jq -n --rawfile lua "$PROJECT/deploy/argocd/health.lua" \
    '{data: {"resource.customizations.health.nodeconfig.dev_NodeConfig": $lua}}')"

  git init -q -b main "$STATE/git"
  git -C "$STATE/git" config user.name lab
  git -C "$STATE/git" config user.email lab@example.com

  mkdir -p "$STATE/argocd"
  # The fake in-cluster setting makes the destination kubernetes.default.svc mean KUBECONFIG's cluster.
  export HOME=$STATE/argocd TMPDIR=$STATE/argocd ARGOCD_ASK_PASS_SOCK=$STATE/argocd/ask-pass ARGOCD_GPG_ENABLED=false \
    ARGOCD_FAKE_IN_CLUSTER=true
  start_daemon redis "$CACHE/redis/bin/redis-server" --bind 127.0.0.1 --save '' --dir "$STATE/argocd"
  ARGOCD_BINARY_NAME=argocd-repo-server start_daemon argocd-repo-server "$CACHE/argocd/bin/argocd" \
    --redis 127.0.0.1:6379 --address 127.0.0.1 --port 8091 --metrics-port 8092
  await inside curl -fs http://127.0.0.1:8092/healthz?full=true
  ARGOCD_BINARY_NAME=argocd-application-controller start_daemon argocd-controller "$CACHE/argocd/bin/argocd" \
    --redis 127.0.0.1:6379 --repo-server 127.0.0.1:8091 --metrics-port 8093 --namespace argocd
  await inside curl -fs http://127.0.0.1:8093/healthz
}
