# Generated from deploy/helm by `make manifests`. Do not edit.
---
# RBAC cannot say "its own node", so this does. It needs Kubernetes 1.30.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: nodeconfig-own-node}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [nodeconfig.dev]
        apiVersions: ["*"]
        resources: [nodeconfigstates/status]
        operations: [UPDATE]
  variables:
    - name: isItsKubelet
      expression: request.userInfo.username == 'system:node:' + request.name
    - name: isAPodOnIt
      expression: >-
        has(request.userInfo.extra) &&
        'authentication.kubernetes.io/node-name' in request.userInfo.extra &&
        request.userInfo.extra['authentication.kubernetes.io/node-name'] == [request.name]
    # Whoever may write NodeConfigs is root on every node already.
    - name: isAnAdministrator
      expression: authorizer.group('nodeconfig.dev').resource('nodeconfigs').check('create').allowed()
  validations:
    - expression: variables.isItsKubelet || variables.isAPodOnIt || variables.isAnAdministrator
      reason: Forbidden
      messageExpression: >-
        'only the agent on node ' + request.name +
        ' may write its status; use the token of a pod on that node, or the credentials of its kubelet'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: nodeconfig-own-node}
spec:
  policyName: nodeconfig-own-node
  validationActions: [Deny]
