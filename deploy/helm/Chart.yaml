apiVersion: v2
name: nodeconfig
description: Brings the kubelets of existing Kubernetes nodes to a declared state, proves it, and undoes what fails
version: 0.1.0
appVersion: 0.1.0
