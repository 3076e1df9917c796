apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: {{ include "lunar.driver" . }}
  labels: {{- include "lunar.labels" . | nindent 4 }}
spec:
  attachRequired: true
  podInfoOnMount: false
  fsGroupPolicy: File
  seLinuxMount: true
  storageCapacity: {{ .Values.capacityTracking.enabled }}
  volumeLifecycleModes: [Persistent]
