# These rights are the sidecars'. None may read a Secret: kubelet fetches a
# claim's Secret, and only for a pod on its own node.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tdefs-csi
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "tdefs.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tdefs-csi
  labels: {{- include "tdefs.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, update]}
  - {apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tdefs-csi
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "tdefs.labels" . | nindent 4 }}
rules:
  - {apiGroups: [storage.k8s.io], resources: [csistoragecapacities], verbs: [get, list, watch, create, update, delete]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
  # The provisioner's pod owns the capacity that it reports.
  - {apiGroups: [""], resources: [pods], verbs: [get]}
{{- range list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}Binding
metadata:
  name: tdefs-csi
  {{- if eq . "Role" }}
  namespace: {{ quote $.Release.Namespace }}
  {{- end }}
  labels: {{- include "tdefs.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ . }}, name: tdefs-csi}
subjects:
  - {kind: ServiceAccount, name: tdefs-csi, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
