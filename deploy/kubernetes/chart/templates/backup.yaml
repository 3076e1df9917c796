{{- /* Scheduled backups run the same command as an operator does, under an account of their own. */ -}}
{{- $backup := .Values.backup | default dict }}
{{- if $backup.schedule }}
{{- if not (include "lunar.snapshots" .) }}
  {{- fail "backup.schedule: a backup is read from a snapshot: install the snapshot CRDs, or set snapshots.enabled" }}
{{- end }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: lunar-backup
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "lunar.labels" . | nindent 4 }}
spec:
  schedule: {{ quote $backup.schedule }}
  timeZone: {{ quote $backup.timeZone }}
  # Runs take turns by a Lease. With Forbid, one whose node has died would keep all later ones from starting.
  concurrencyPolicy: Allow
  jobTemplate:
    spec:
      # A run that was evicted or killed is repeated. One that has failed waits for the next.
      backoffLimit: 2
      podFailurePolicy:
        rules:
          - {action: Ignore, onPodConditions: [{type: DisruptionTarget, status: "True"}]}
          - {action: FailJob, onExitCodes: {operator: In, values: [1, 2]}}
      template:
        metadata:
          labels: {{- include "lunar.selector" "backup" | nindent 12 }}
        spec:
          serviceAccountName: lunar-backup
          restartPolicy: Never
          # An interrupted run removes its snapshots first.
          terminationGracePeriodSeconds: 150
          {{- include "lunar.scheduling" (list . (pick .Values.controller "nodeSelector" "tolerations")) | nindent 10 }}
          securityContext:
            runAsNonRoot: true
            {{- if not (include "lunar.openShift" .) }}
            runAsUser: 65532
            runAsGroup: 65532
            {{- end }}
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: backup
              {{- include "lunar.image" . | nindent 14 }}
              args:
                - backup
                - --apply
                - --all-namespaces
                - {{ print "--selector=" $backup.selector | quote }}
                - --secret={{ $backup.secret }}
                - --parallel={{ $backup.parallel }}
                - --timeout={{ $backup.timeout }}
                - --verify={{ $backup.verify }}
                {{- range $period, $count := $backup.keep }}
                - --keep-{{ $period }}={{ $count }}
                {{- end }}
              terminationMessagePolicy: FallbackToLogsOnError
              resources:
                requests: {cpu: 10m, memory: 64Mi}
              {{- include "lunar.unprivileged" . | nindent 14 }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: lunar-backup
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "lunar.labels" . | nindent 4 }}
{{ include "lunar.boundRole" (list . "ClusterRole" "lunar-backup" "" "lunar-backup") }}
rules:
  # A claim's annotations say how its last backup went.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, list, patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [""]
    resources: [persistentvolumes, nodes]
    verbs: [get, list]
  - apiGroups: [storage.k8s.io]
    resources: [csinodes, volumeattachments]
    verbs: [list]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [get, list, create, delete]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshots, volumesnapshotcontents]
    verbs: [get, list, create, patch, delete]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotclasses]
    verbs: [list]
  - apiGroups: [groupsnapshot.storage.k8s.io]
    resources: [volumegroupsnapshots]
    verbs: [get, list, create, delete]
  - apiGroups: [groupsnapshot.storage.k8s.io]
    resources: [volumegroupsnapshotclasses, volumegroupsnapshotcontents]
    verbs: [get, list]
  # This binding names Lunar's namespace.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings]
    resourceNames: [lunar-controller]
    verbs: [get]
{{ include "lunar.boundRole" (list . "Role" "lunar-backup" .Release.Namespace "lunar-backup") }}
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, create, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [create, delete]
  - apiGroups: [""]
    resources: [pods, events]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [lunar-config]
    verbs: [get]
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [lunar-controller]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [lunar-backup]
    verbs: [get, update]
{{- end }}
