# The label node comes from the PodMonitor. A standby controller surveys the arrays too, hence each max.
groups:
  - name: lunar
    rules:
      - alert: LunarNoActiveController
        expr: absent(lunar_controller_active == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Lunar controller is active.
          description: Volumes cannot be created, attached or detached. Read the events and the log of the lunar-controller pods, and check that Prometheus scrapes them.
      - alert: LunarConfigStale
        expr: max(lunar_config_stale) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Lunar refuses its config file.
          description: An older version is in use, and a restarted controller would not start. Mend the line that the controller's log names.
      - alert: LunarCallsFailing
        expr: |-
          sum by (method) (rate(lunar_rpc_duration_seconds_count{code!="OK"}[10m]))
          / sum by (method) (rate(lunar_rpc_duration_seconds_count[10m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Most {{ $labels.method }} calls fail.
          description: Find the cause in the driver's log, or run csi-driver explain on a claim that waits.
      - alert: LunarArrayUnreachable
        expr: max by (array) (lunar_array_up == 0 and on (instance) lunar_controller_active == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The controller cannot use array {{ $labels.array }}.
          description: Its volumes cannot be created or moved. Check its API, its credentials and the network; the controller's log has the error.
      - alert: LunarPoolNearlyFull
        expr: |-
          max by (array) (lunar_array_health_finding{reason="PoolNearlyFull"})
          or max by (array) (lunar_array_pool_used_bytes / (lunar_array_pool_size_bytes > 0)) > 0.85
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The pool of array {{ $labels.array }} is nearly full.
          description: Grow the pool, or delete volumes or snapshots.
      - alert: LunarPoolFull
        expr: |-
          max by (array) (lunar_array_health_finding{reason="PoolFull"})
          or max by (array) (lunar_array_pool_used_bytes / (lunar_array_pool_size_bytes > 0)) > 0.95
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The pool of array {{ $labels.array }} is all but full.
          description: Writes fail once it is full. Grow the pool now, or delete volumes or snapshots.
      - alert: LunarPairHasOneCopy
        expr: max by (array, reason) (lunar_array_health_finding{reason=~"PeerMissing|DiskFailed"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Array {{ $labels.array }} has one copy of its volumes, and reports {{ $labels.reason }}.
          description: The loss of its active host would stop it. Run array-agent status there, and bring the other host back or replace it.
      - alert: LunarPairResyncing
        expr: max by (array) (lunar_array_health_finding{reason="Resyncing"})
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A host of array {{ $labels.array }} is still catching up.
          description: It cannot take over until it has. Keep the active host running; array-agent status shows the progress.
      - alert: LunarPairWitnessMissing
        expr: max by (array) (lunar_array_health_finding{reason="WitnessMissing"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Array {{ $labels.array }} has lost its witness.
          description: The loss or reboot of either host would stop it. Bring the witness back, or run array-agent pair witness on a machine with its address.
      - alert: LunarArrayUnhealthy
        expr: |-
          max by (array, reason) (lunar_array_health_finding{reason!~"PoolNearlyFull|PoolFull|ArrayUnreachable|ArrayAccessDenied",
            reason!~"PeerMissing|DiskFailed|Resyncing|WitnessMissing"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Array {{ $labels.array }} reports {{ $labels.reason }}.
          description: Run kubectl describe pvc on one of its claims, or csi-driver doctor in the controller's pod, and do as it says.
      - alert: LunarVolumeUnhealthyOnArray
        expr: max by (array, volume, reason) (lunar_array_volume_health_finding)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Array {{ $labels.array }} reports {{ $labels.reason }} for volume {{ $labels.volume }}.
          description: Find its claim with csi-driver volumes, and do as kubectl describe pvc says.
      - alert: LunarVolumeGone
        expr: sum by (array) (increase(lunar_array_volume_not_found_total[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: Array {{ $labels.array }} no longer has a volume that Kubernetes asks for.
          description: The controller's log names it. Restore it on the array, or restore its claim from a snapshot.
      - alert: LunarVolumeOnLostNode
        expr: sum by (lost_node) (lunar_lost_node_volumes) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: Node {{ $labels.lost_node }} is lost, and still holds volumes.
          description: Their pods cannot move. kubectl describe pvc says why failover does not act, and csi-driver explain what to do.
      - alert: LunarFailoverActed
        expr: sum by (action) (increase(lunar_failover_actions_total{action=~"NodeFenced|PodRestarted"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Failover has taken the action {{ $labels.action }}.
          description: Find out why the node or the volume failed. kubectl get events --all-namespaces names the claims.
      - alert: LunarPathsMissing
        expr: count by (node) (lunar_node_volume_finding{reason="PathsMissing"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Volumes on node {{ $labels.node }} lack some of their paths.
          description: Check the node's storage networks and the array's portals. Lunar adds each path again when it returns.
      - alert: LunarVolumeInaccessible
        expr: max by (node, volume, reason) (lunar_node_volume_finding{status="inaccessible", reason!="NotMounted"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Volume {{ $labels.volume }} has {{ $labels.reason }} on node {{ $labels.node }}.
          description: For AllPathsDown, check the array and the network. Otherwise delete the pod, so that the volume is mounted afresh.
      - alert: LunarVolumeDegraded
        expr: max by (node, volume, reason) (lunar_node_volume_finding{reason=~"NotMounted|FilesystemNotGrown|CHAPNotInUse|Unknown"})
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Volume {{ $labels.volume }} has {{ $labels.reason }} on node {{ $labels.node }}.
          description: Read the log of the node's lunar-node pod, and do as kubectl describe pvc says.
      - alert: LunarHostCheckFailing
        expr: max by (node, check) (lunar_node_host_check{status="failed"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.node }} fails the check {{ $labels.check }}.
          description: Volumes may not mount there. Apply the fix that csi-driver doctor prints in the node's lunar-node pod.
      - alert: LunarBackupFailed
        expr: max by (claim_namespace, claim) (lunar_backup_finding{reason="BackupFailed"})
        labels: {severity: warning}
        annotations:
          summary: The last backup of claim {{ $labels.claim_namespace }}/{{ $labels.claim }} has failed.
          description: Run kubectl describe pvc, or read the log of the last pod of the CronJob lunar-backup. Then back the claim up again.
      - alert: LunarBackupLate
        expr: max by (claim_namespace, claim) (lunar_backup_finding{reason="BackupLate"})
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Claim {{ $labels.claim_namespace }}/{{ $labels.claim }} has no recent backup.
          description: What was written since has no copy off the array. Read the events of the CronJob lunar-backup, and the log of its last pod.
