# The first rule that matches a request decides. Only RBAC's objects are recorded whole: any other may hold a secret.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
omitManagedFields: true
rules:
  # Every use of a credential, whoever asks.
  - level: Metadata
    resources: [{ group: "", resources: [secrets, serviceaccounts/token] }]

  # The cluster's own routine would push all else out of the log.
  - level: None
    nonResourceURLs: [/healthz*, /livez*, /readyz*, /version]
  - level: None
    verbs: [get, list, watch]
    users: [system:apiserver, system:kube-controller-manager, system:kube-proxy, system:kube-scheduler]
  - level: None
    verbs: [get, list, watch]
    userGroups: [system:nodes]
  - level: None
    verbs: [get, update]
    resources: [{ group: coordination.k8s.io, resources: [leases] }]
  - level: None
    verbs: [create, patch]
    resources: [{ group: "", resources: [events] }, { group: events.k8s.io, resources: [events] }]

  - level: Request
    verbs: [create, update, patch]
    resources: [{ group: rbac.authorization.k8s.io }]

  - level: Metadata
