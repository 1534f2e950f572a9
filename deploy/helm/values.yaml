# Required: the name:tag or name@digest of an image, as `make push` prints it.
image: ""
imagePullPolicy: ""
imagePullSecrets: []

log:
  level: info
  format: text

# Have the agents report and refuse every NodeConfig, and the controller unable to cordon or evict.
observeOnly: false
# Install and upgrade the CRDs. They stay when the chart is removed, since every NodeConfig would go with them.
crds: true
# Keep each agent to its own node's status. It needs Kubernetes 1.30.
identityPolicy: true
# Give kubelets' credentials the permissions that `nodeconfig agent install` needs.
hostServices: false

controller:
  replicas: 2
  # Root on a node that runs the controller can change every node. It prefers the control plane; this can insist.
  nodeSelector: {}
  # Beside those for the control plane and for nodes that are starting.
  tolerations: []
  podLabels: {}
  podAnnotations: {}
  resources:
    requests: {cpu: 10m, memory: 64Mi}

agent:
  # Agents read their own node's pods with its kubelet's credentials. Where they cannot use those, this lets each
  # agent's own token read every pod in the cluster, environment values included.
  readAllPods: false
  nodeSelector: {}
  podLabels: {}
  podAnnotations: {}
  resources:
    requests: {cpu: 5m, memory: 16Mi}

windows:
  # Set this to run the agent on Windows nodes too, as a HostProcess pod. What `make push` pushed serves for both.
  image: ""
  nodeSelector: {}
  podLabels: {}
  podAnnotations: {}
  resources:
    requests: {cpu: 5m, memory: 32Mi}
