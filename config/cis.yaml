# Section 4.2 of the CIS Kubernetes Benchmark 1.10. `nodeconfig audit --cis` shows each control's evidence.
# 4.2.7 and 4.2.9 are left out: they decide a node's name and its serving certificate, which differ by cluster.
apiVersion: nodeconfig.dev/v1alpha1
kind: NodeConfig
metadata: {name: cis}
spec:
  nodeSelector: {matchLabels: {kubernetes.io/os: linux}}
  kubelet:
    featureGates: {RotateKubeletServerCertificate: true} # 4.2.11
    config:
      authentication:
        anonymous: {enabled: false} # 4.2.1
        # 4.2.3. A node that has its CA elsewhere refuses, so put your distribution's path here.
        x509: {clientCAFile: /etc/kubernetes/pki/ca.crt}
      authorization: {mode: Webhook} # 4.2.2
      readOnlyPort: 0 # 4.2.4
      streamingConnectionIdleTimeout: 4h # 4.2.5
      makeIPTablesUtilChains: true # 4.2.6
      eventRecordQPS: 50 # 4.2.8
      rotateCertificates: true # 4.2.10
      tlsCipherSuites: # 4.2.12
        - TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256
        - TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384
        - TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305
        - TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256
        - TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384
        - TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305
      podPidsLimit: 16384 # 4.2.13. Each thread counts.
