{{- /* Takes the root context, the object's name and its values. */}}
{{- define "lunar.monitoringMetadata" -}}
{{- $root := index . 0 -}}
metadata:
  name: {{ index . 1 }}
  namespace: {{ $root.Release.Namespace | quote }}
  labels: {{- merge (include "lunar.labels" $root | fromYaml) ((index . 2).labels | default dict) | toYaml | nindent 4 }}
{{- end }}

{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "lunar.monitoringMetadata" (list . "lunar" $monitoring.podMonitor) }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: lunar
  podMetricsEndpoints:
    - port: http
      path: /metrics
      interval: {{ $monitoring.podMonitor.interval }}
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- end }}

{{- if $monitoring.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "lunar.monitoringMetadata" (list . "lunar" $monitoring.alerts) }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}

{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "lunar.monitoringMetadata" (list . "lunar-dashboard" $monitoring.dashboard) }}
data:
  lunar.json: | {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
