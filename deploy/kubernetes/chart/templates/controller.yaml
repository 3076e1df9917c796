{{- /*
Takes the root context, the sidecar's name and its own flags. No sidecar elects a leader: each waits
until the driver beside it holds the Lease, and exits when that driver does.
*/}}
{{- define "lunar.sidecar" -}}
{{- $root := index . 0 }}{{ $name := index . 1 }}{{ $sidecars := $root.Values.sidecars }}{{ $values := get $sidecars $name -}}
- name: {{ $name }}
  image: {{ printf "%s/%s:%s" (trimSuffix "/" $sidecars.registry) $values.name $values.tag | quote }}
  imagePullPolicy: {{ $root.Values.image.pullPolicy }}
  args:
    - --csi-address=/csi/csi.sock
    - --timeout={{ $values.timeout }}
    - --{{ eq $name "resizer" | ternary "workers" "worker-threads" }}={{ $values.workers }}
    - --retry-interval-max=1m
    - --kube-api-qps=50
    - --kube-api-burst=100
    {{- range concat (index . 2) ($values.extraArgs | default list) }}
    - {{ quote . }}
    {{- end }}
  resources: {{- toYaml $sidecars.resources | nindent 4 }}
  {{- include "lunar.unprivileged" . | nindent 2 }}
  volumeMounts:
    - {name: socket, mountPath: /csi}
{{- end }}

{{- $controller := .Values.controller -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: lunar-controller
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "lunar.labels" . | nindent 4 }}
spec:
  replicas: {{ $controller.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 1}
  selector:
    matchLabels: {{- include "lunar.selector" "controller" | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "lunar.selector" "controller" | fromYaml) $controller.podLabels | toYaml | nindent 8 }}
      annotations: {{- merge (dict "kubectl.kubernetes.io/default-container" "driver") $controller.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: lunar-controller
      {{- include "lunar.scheduling" (list . $controller) | nindent 6 }}
      {{- if $controller.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- $affinity := $controller.affinity | default dict }}
      {{- with $affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- if not (or $affinity.podAffinity $affinity.podAntiAffinity) }}
      # Cordoned and dead nodes are tainted, and so do not count: a last node takes every replica.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "lunar.selector" "controller" | nindent 14 }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        {{- /* OpenShift admits only the IDs that it has allotted to the namespace, and fills them in. */}}
        {{- if not (include "lunar.openShift" .) }}
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        {{- end }}
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: driver
          {{- include "lunar.image" . | nindent 10 }}
          args:
            - serve
            - --role=controller
            - --endpoint=unix:///csi/csi.sock
            - --config=/etc/lunar/config.yaml
            - --leader-election
            {{- if include "lunar.seals" . }}
            - --seal-key-secret=lunar-seal-key
            {{- end }}
            - --events={{ .Values.events.enabled }}
            {{- if .Values.failover }}
            - --failover
            {{- range $key, $time := .Values.failoverTimes }}
            - --failover-{{ kebabcase $key }}={{ $time }}
            {{- end }}
            {{- end }}
            {{- if dig "schedule" "" (.Values.backup | default dict) }}
            - {{ print "--backup-selector=" .Values.backup.selector | quote }}
            - --backup-late-after={{ .Values.backup.lateAfter }}
            {{- end }}
            - --http-address=:{{ $controller.httpPort }}
            - -v={{ .Values.logLevel }}
          env:
            {{- include "lunar.fieldEnv" (list "POD_NAMESPACE" "metadata.namespace") | nindent 12 }}
            {{- include "lunar.fieldEnv" (list "POD_NAME" "metadata.name") | nindent 12 }}
          ports:
            - {name: http, containerPort: {{ $controller.httpPort }}}
          {{- include "lunar.probes" . | nindent 10 }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{- toYaml $controller.resources | nindent 12 }}
          {{- include "lunar.unprivileged" . | nindent 10 }}
          {{- /* No subPath: the kubelet would not update it. */}}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: config, mountPath: /etc/lunar, readOnly: true}
            {{- range $name, $_ := .Values.credentials }}
            - {name: credentials-{{ $name }}, mountPath: /etc/lunar/{{ $name }}, readOnly: true}
            {{- end }}

        {{- $flags := list "--strict-topology" "--extra-create-metadata" }}
        {{- if .Values.capacityTracking.enabled }}
        {{- /* Level 2 makes the Deployment the owner, so the figures outlive each pod. */}}
        {{- $flags = concat $flags (list "--enable-capacity" "--capacity-ownerref-level=2" (print "--capacity-poll-interval=" .Values.capacityTracking.pollInterval)) }}
        {{- end }}
        {{- if not (include "lunar.snapshots" .) }}
        {{- $flags = append $flags "--snapshot-orphan-sweep-interval=0" }}
        {{- end }}
        {{- include "lunar.sidecar" (list . "provisioner" $flags) | nindent 8 }}
          {{- if .Values.capacityTracking.enabled }}
          env:
            {{- include "lunar.fieldEnv" (list "NAMESPACE" "metadata.namespace") | nindent 12 }}
            {{- include "lunar.fieldEnv" (list "POD_NAME" "metadata.name") | nindent 12 }}
          {{- end }}

        {{- include "lunar.sidecar" (list . "attacher" list) | nindent 8 }}

        {{- if .Values.sidecars.resizer.enabled }}
        {{- /* Volumes grow online, so the resizer need not watch pods. */}}
        {{- include "lunar.sidecar" (list . "resizer" (list "--handle-volume-inuse-error=false")) | nindent 8 }}
        {{- end }}

        {{- if include "lunar.snapshots" . }}
        {{- $flags = list "--extra-create-metadata" }}
        {{- if include "lunar.groupSnapshots" . }}
        {{- $flags = append $flags "--feature-gates=CSIVolumeGroupSnapshot=true" }}
        {{- end }}
        {{- include "lunar.sidecar" (list . "snapshotter" $flags) | nindent 8 }}
        {{- end }}
      volumes:
        - name: socket
          emptyDir: {}
        - name: config
          configMap: {name: lunar-config}
        {{- range $name, $entry := .Values.credentials }}
        - name: credentials-{{ $name }}
          secret:
            secretName: {{ $entry.existingSecret | default (print "lunar-credentials-" $name) | quote }}
            defaultMode: 288 # 0440
        {{- end }}
