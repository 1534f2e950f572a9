# shellcheck shell=bash
# The node w1: Wine, with a stand-in for kubelet.exe, set up as OpenShift once set up Windows nodes on Azure.

W1_COMMAND='c:\k\kubelet.exe --config=c:\k\kubelet.conf --bootstrap-kubeconfig=c:\k\bootstrap-kubeconfig'
W1_COMMAND+=' --kubeconfig=c:\k\kubeconfig --cert-dir=c:\var\lib\kubelet\pki\ --windows-service --logtostderr=false'
W1_COMMAND+=' --log-file=C:\var\log\kubelet\kubelet.log --register-with-taints=os=Windows:NoSchedule'
W1_COMMAND+=' --node-labels=node.openshift.io/os_id=Windows --container-runtime=remote'
W1_COMMAND+=' --container-runtime-endpoint=npipe://./pipe/containerd-containerd --resolv-conf= --cloud-provider=azure'
W1_COMMAND+=' --v=3 --cloud-config=c:\k\cloud.conf'

create_windows_node() { # directory with nodeconfig.exe and examples/standin.exe
  local program drive=$WINEPREFIX/drive_c
  [[ ! -e $WINEPREFIX ]] || die "node w1 exists already"
  start_wine
  mkdir -p "$drive/k" "$drive/var/log/kubelet"
  for program in kubelet azure-cloud-node-manager; do cp "$1/examples/standin.exe" "$drive/k/$program.exe"; done
  cp "$1/nodeconfig.exe" "$drive/k"
  echo '{"kind":"KubeletConfiguration","apiVersion":"kubelet.config.k8s.io/v1beta1","cgroupsPerQOS":false,"enforceNodeAllocatable":[]}' \
    >"$drive/k/kubelet.conf"
  echo '{}' >"$drive/k/cloud.conf"
  kubeconfig_for w1 /O=system:nodes/CN=system:node:w1 >"$drive/k/kubeconfig"
  in_wine sc create kubelet binPath= "$W1_COMMAND" start= auto >/dev/null
  in_wine sc start kubelet >/dev/null
  inside kubectl apply -k "$PROJECT/deploy/host-service" >/dev/null
  await inside kubectl get nodeconfigstate/w1
  in_wine 'c:\k\nodeconfig.exe' agent install --node-name w1
}

remove_windows_node() {
  stop_wine
  inside kubectl delete node/w1 --ignore-not-found
}
