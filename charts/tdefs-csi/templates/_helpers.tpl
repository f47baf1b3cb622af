{{- define "tdefs.driver" }}csi.tdefs.github.io{{ end }}

{{- define "tdefs.labels" -}}
app.kubernetes.io/name: tdefs-csi
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- /* A sidecar has no privilege, but is root, as only root may use the socket. */}}
{{- define "tdefs.sidecar" -}}
securityContext:
  runAsUser: 0
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
  seLinuxOptions: {type: spc_t}
resources: {{ toJson .Values.resources.sidecars }}
{{- end }}

{{- define "tdefs.field" -}}
- name: {{ index . 0 }}
  valueFrom: {fieldRef: {fieldPath: {{ index . 1 }}}}
{{- end }}
