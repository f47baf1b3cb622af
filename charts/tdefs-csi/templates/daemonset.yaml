{{- $kubelet := clean .Values.kubeletDir }}
{{- $root := clean .Values.root }}
{{- $plugin := printf "%s/plugins/%s" $kubelet (include "tdefs.driver" .) }}
{{- $vault := .Values.vault }}
{{- if and .Values.defaultSecret $vault.key }}
{{- fail "defaultSecret and vault.key cannot both be set" }}
{{- end }}
{{- if not (and (isAbs $root) (isAbs $kubelet)) }}
{{- fail "root and kubeletDir must be absolute paths" }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: tdefs-csi
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "tdefs.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "tdefs.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "tdefs.labels" . | nindent 8 }}
      annotations:
        kubectl.kubernetes.io/default-container: driver
    spec:
      serviceAccountName: tdefs-csi
      # Mounts are served from the node's namespaces, so that they outlive this pod.
      hostPID: true
      priorityClassName: {{ quote .Values.priorityClassName }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      containers:
        - name: driver
          image: {{ quote .Values.image }}
          command: [/usr/bin/tdefs-csi]
          args:
            - {{ print "--root=" $root | quote }}
            - --node=$(NODE_NAME)
            - --socket=/csi/csi.sock
            - --mount-dir=/run/tdefs-csi
            - --host-pid=1
            {{- if .Values.defaultSecret }}
            - --key-file=/etc/tdefs/default/key
            {{- end }}
            {{- if $vault.key }}
            - {{ print "--vault-key=" $vault.key | quote }}
            - {{ required "vault.address is missing" $vault.address | print "--vault-addr=" | quote }}
            - {{ required "vault.role is missing" $vault.role | print "--vault-kubernetes-role=" | quote }}
            {{- with $vault.authMount }}
            - {{ print "--vault-auth-mount=" . | quote }}
            {{- end }}
            {{- with $vault.namespace }}
            - {{ print "--vault-namespace=" . | quote }}
            {{- end }}
            {{- if $vault.caConfigMap }}
            - --vault-cacert=/etc/tdefs/vault/ca.crt
            {{- end }}
            {{- end }}
          env:
            {{- include "tdefs.field" (list "NODE_NAME" "spec.nodeName") | nindent 12 }}
          # Kubernetes allows Bidirectional mounts only to a privileged container.
          securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
          resources: {{ toJson .Values.resources.driver }}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: dev, mountPath: /dev}
            - {name: root, mountPath: {{ quote $root }}, mountPropagation: Bidirectional}
            - {name: mounts, mountPath: /run/tdefs-csi, mountPropagation: Bidirectional}
            - {name: pods, mountPath: {{ print $kubelet "/pods" | quote }}, mountPropagation: Bidirectional}
            {{- if .Values.defaultSecret }}
            - {name: default-secret, mountPath: /etc/tdefs/default, readOnly: true}
            {{- end }}
            {{- if $vault.caConfigMap }}
            - {name: vault-ca, mountPath: /etc/tdefs/vault, readOnly: true}
            {{- end }}
        - name: provisioner
          image: {{ quote .Values.sidecars.provisioner }}
          args:
            - --csi-address=/csi/csi.sock
            - --node-deployment
            - --strict-topology
            - --enable-capacity
            - --capacity-ownerref-level=0
            - --timeout=90s
          env:
            {{- include "tdefs.field" (list "NODE_NAME" "spec.nodeName") | nindent 12 }}
            {{- include "tdefs.field" (list "POD_NAME" "metadata.name") | nindent 12 }}
            {{- include "tdefs.field" (list "NAMESPACE" "metadata.namespace") | nindent 12 }}
          {{- include "tdefs.sidecar" . | nindent 10 }}
          volumeMounts:
            - {name: socket, mountPath: /csi}
        # It only marks a claim for its node to expand, so one leader serves all.
        - name: resizer
          image: {{ quote .Values.sidecars.resizer }}
          args:
            - --csi-address=/csi/csi.sock
            - --leader-election
            - --handle-volume-inuse-error=false
            - --timeout=90s
          {{- include "tdefs.sidecar" . | nindent 10 }}
          volumeMounts:
            - {name: socket, mountPath: /csi}
        - name: registrar
          image: {{ quote .Values.sidecars.registrar }}
          args:
            - --csi-address=/csi/csi.sock
            - {{ print "--kubelet-registration-path=" $plugin "/csi.sock" | quote }}
            - --timeout=90s
          {{- include "tdefs.sidecar" . | nindent 10 }}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: registry, mountPath: /registration}
      volumes:
        - {name: socket, hostPath: {path: {{ quote $plugin }}, type: DirectoryOrCreate}}
        - {name: registry, hostPath: {path: {{ print $kubelet "/plugins_registry" | quote }}, type: Directory}}
        - {name: pods, hostPath: {path: {{ print $kubelet "/pods" | quote }}, type: Directory}}
        - {name: root, hostPath: {path: {{ quote $root }}, type: DirectoryOrCreate}}
        - {name: mounts, hostPath: {path: /run/tdefs-csi, type: DirectoryOrCreate}}
        # Loop devices appear after the container has started.
        - {name: dev, hostPath: {path: /dev, type: Directory}}
        {{- with .Values.defaultSecret }}
        - {name: default-secret, secret: {secretName: {{ quote . }}, defaultMode: 256, optional: true}}
        {{- end }}
        {{- with $vault.caConfigMap }}
        - {name: vault-ca, configMap: {name: {{ quote . }}}}
        {{- end }}
