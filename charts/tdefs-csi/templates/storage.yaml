apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: {{ include "tdefs.driver" . }}
  labels: {{- include "tdefs.labels" . | nindent 4 }}
spec:
  attachRequired: false
  fsGroupPolicy: File
  seLinuxMount: true
  storageCapacity: true
  volumeLifecycleModes: [Persistent]
{{- with .Values.storageClass }}
{{- if .name }}
{{- if not (or .secretName $.Values.defaultSecret $.Values.vault.key) }}
{{- fail "the StorageClass has no key: set storageClass.secretName, defaultSecret or vault.key" }}
{{- end }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ quote .name }}
  labels: {{- include "tdefs.labels" $ | nindent 4 }}
provisioner: {{ include "tdefs.driver" $ }}
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
reclaimPolicy: {{ quote .reclaimPolicy }}
parameters:
  {{- if .secretName }}
  fromSecret: "true"
  csi.storage.k8s.io/node-publish-secret-name: {{ quote .secretName }}
  csi.storage.k8s.io/node-publish-secret-namespace: ${pvc.namespace}
  {{- end }}
  {{- range $name, $value := .parameters }}
  {{ quote $name }}: {{ quote $value }}
  {{- end }}
{{- end }}
{{- end }}
