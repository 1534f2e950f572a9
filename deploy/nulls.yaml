# Generated from deploy/helm by `make manifests`. Do not edit.
---
# Client-side apply drops each null before the API server sees it. Only its annotation, which is compact JSON, still
# has them. Without this policy, which needs Kubernetes 1.30, the controller finds them a moment later.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: nodeconfig-lost-nulls}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [nodeconfig.dev]
        apiVersions: ["*"]
        resources: [nodeconfigs]
        operations: [CREATE, UPDATE]
  variables:
    - name: key
      expression: "'kubectl.kubernetes.io/last-applied-configuration'"
    # An annotation that this request leaves as it was says nothing about the request.
    - name: applied
      expression: >-
        object.metadata.?annotations[?variables.key].orValue('') !=
        (oldObject == null ? '' : oldObject.metadata.?annotations[?variables.key].orValue('')) ?
        object.metadata.?annotations[?variables.key].orValue('') : ''
    - name: text
      expression: >-
        r'"(?:[^"\\]|\\.)*"'
    # A character or a string, and then a whole map or list of up to three levels.
    - name: flat
      expression: >-
        r'[^"{}\[\]]|' + variables.text
    - name: whole
      expression: >-
        r'[{\[](?:' + variables.flat + r'|[{\[](?:' + variables.flat + r'|[{\[](?:' + variables.flat +
        r')*[}\]])*[}\]])*[}\]]'
    # Server-side apply keeps its nulls, and kubectl then updates the annotation too.
    - name: keptNulls
      expression: >-
        [object.spec.?kubelet.?config.orValue({})].exists(a, a.exists(i, [a[i]].exists(b, b == null ||
        type(b) == map && b.exists(j, [b[j]].exists(c, c == null ||
        type(c) == map && c.exists(k, [c[k]].exists(d, d == null ||
        type(d) == map && d.exists(l, d[l] == null))))))))
  validations:
    - expression: >-
        !variables.applied.matches(r'"(?:matchLabels|args|featureGates|sysctls)":\{(?:' + variables.flat + ')*null')
      message: >-
        an entry of matchLabels, args, featureGates or sysctls has no value, and would be dropped; give it one, or remove it
    - expression: >-
        !variables.applied.matches('"(?:matchLabels|matchExpressions|windows)":null')
      message: >-
        matchLabels, matchExpressions or windows has no value, and would limit nothing; fill it in, or remove it
    - expression: >-
        variables.keptNulls ||
        !variables.applied.matches(r'"config":\{(?:\{|' + variables.flat + '|' + variables.whole + ')*null')
      message: >-
        client-side apply drops a null under spec.kubelet.config; apply with --server-side, or in Argo CD with
        ServerSideApply=true
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: nodeconfig-lost-nulls}
spec:
  policyName: nodeconfig-lost-nulls
  validationActions: [Deny]
