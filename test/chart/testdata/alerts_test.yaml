# For promtool. The Go test puts the rendered rules beside this file.
rule_files: [rules.json]
evaluation_interval: 1m
tests:
  - name: a takeover is no outage, and two standbys are
    interval: 1m
    input_series:
      - {series: 'lunar_controller_active{instance="a"}', values: 1x9 0x30}
      - {series: 'lunar_controller_active{instance="b"}', values: 0x11 1x7 0x20}
    alert_rule_test:
      - {alertname: LunarNoActiveController, eval_time: 11m}
      - {alertname: LunarNoActiveController, eval_time: 18m}
      - alertname: LunarNoActiveController
        eval_time: 26m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No Lunar controller is active.
              description: Volumes cannot be created, attached or detached. Read the events and the log of the lunar-controller pods, and check that Prometheus scrapes them.

  - name: a refused config
    interval: 1m
    input_series:
      - {series: 'lunar_config_stale{instance="a"}', values: 1x14 0x5}
      - {series: 'lunar_config_stale{instance="b"}', values: 0x20}
    alert_rule_test:
      - {alertname: LunarConfigStale, eval_time: 9m}
      - alertname: LunarConfigStale
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Lunar refuses its config file.
              description: An older version is in use, and a restarted controller would not start. Mend the line that the controller's log names.
      - {alertname: LunarConfigStale, eval_time: 16m}

  - name: a few failed calls are normal
    interval: 1m
    input_series:
      - {series: 'lunar_rpc_duration_seconds_count{method="CreateVolume",code="OK"}', values: 0+9x30}
      - {series: 'lunar_rpc_duration_seconds_count{method="CreateVolume",code="Aborted"}', values: 0+1x30}
      - {series: 'lunar_rpc_duration_seconds_count{method="NodeStageVolume",code="Unavailable"}', values: 0+1x30}
    alert_rule_test:
      - {alertname: LunarCallsFailing, eval_time: 10m}
      - alertname: LunarCallsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, method: NodeStageVolume}
            exp_annotations:
              summary: Most NodeStageVolume calls fail.
              description: Find the cause in the driver's log, or run csi-driver explain on a claim that waits.

  - name: only the active controller's view of an array counts
    interval: 1m
    input_series:
      - {series: 'lunar_controller_active{instance="a"}', values: 1x10}
      - {series: 'lunar_controller_active{instance="b"}', values: 0x10}
      - {series: 'lunar_array_up{instance="a",array="san1"}', values: 0x10}
      - {series: 'lunar_array_up{instance="b",array="san1"}', values: 1x10}
      - {series: 'lunar_array_up{instance="a",array="san2"}', values: 1x10}
      - {series: 'lunar_array_up{instance="b",array="san2"}', values: 0x10}
    alert_rule_test:
      - {alertname: LunarArrayUnreachable, eval_time: 4m}
      - alertname: LunarArrayUnreachable
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, array: san1}
            exp_annotations:
              summary: The controller cannot use array san1.
              description: Its volumes cannot be created or moved. Check its API, its credentials and the network; the controller's log has the error.

  - name: a pool fills, by its figures or by its own word
    interval: 1m
    input_series:
      - {series: 'lunar_array_pool_size_bytes{array="san1"}', values: 100x40}
      - {series: 'lunar_array_pool_used_bytes{array="san1"}', values: 90x19 96x9 50x10}
      - {series: 'lunar_array_pool_size_bytes{array="unsized"}', values: 0x40}
      - {series: 'lunar_array_pool_used_bytes{array="unsized"}', values: 5x40}
      - {series: 'lunar_array_health_finding{array="san2",reason="PoolNearlyFull"}', values: 1x19 stale}
      - {series: 'lunar_array_health_finding{array="san2",reason="PoolFull"}', values: _x20 1x9 stale}
    alert_rule_test:
      - {alertname: LunarPoolNearlyFull, eval_time: 14m}
      - alertname: LunarPoolNearlyFull
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, array: san1}
            exp_annotations:
              summary: The pool of array san1 is nearly full.
              description: Grow the pool, or delete volumes or snapshots.
          - exp_labels: {severity: warning, array: san2}
            exp_annotations:
              summary: The pool of array san2 is nearly full.
              description: Grow the pool, or delete volumes or snapshots.
      - {alertname: LunarPoolFull, eval_time: 16m}
      - alertname: LunarPoolFull
        eval_time: 23m
        exp_alerts:
          - exp_labels: {severity: critical, array: san1}
            exp_annotations:
              summary: The pool of array san1 is all but full.
              description: Writes fail once it is full. Grow the pool now, or delete volumes or snapshots.
          - exp_labels: {severity: critical, array: san2}
            exp_annotations:
              summary: The pool of array san2 is all but full.
              description: Writes fail once it is full. Grow the pool now, or delete volumes or snapshots.
      - {alertname: LunarArrayUnhealthy, eval_time: 29m}
      - {alertname: LunarPoolNearlyFull, eval_time: 31m}
      - {alertname: LunarPoolFull, eval_time: 31m}

  - name: what both controllers find is one alert
    interval: 1m
    input_series:
      - {series: 'lunar_array_health_finding{array="san1",reason="PoolFailed"}', values: 1x15}
      - {series: 'lunar_array_health_finding{array="san2",reason="ArrayUnreachable"}', values: 1x15}
      - {series: 'lunar_array_volume_health_finding{instance="a",array="san1",volume="v1:san1:x",reason="ExportMissing"}', values: 1x15}
      - {series: 'lunar_array_volume_health_finding{instance="b",array="san1",volume="v1:san1:x",reason="ExportMissing"}', values: 1x15}
    alert_rule_test:
      - alertname: LunarArrayUnhealthy
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, array: san1, reason: PoolFailed}
            exp_annotations:
              summary: Array san1 reports PoolFailed.
              description: Run kubectl describe pvc on one of its claims, or csi-driver doctor in the controller's pod, and do as it says.
      - {alertname: LunarVolumeUnhealthyOnArray, eval_time: 9m}
      - alertname: LunarVolumeUnhealthyOnArray
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, array: san1, volume: "v1:san1:x", reason: ExportMissing}
            exp_annotations:
              summary: Array san1 reports ExportMissing for volume v1:san1:x.
              description: Find its claim with csi-driver volumes, and do as kubectl describe pvc says.

  - name: a pair's reboot is no alert, and what lasts is
    interval: 1m
    input_series:
      - {series: 'lunar_array_health_finding{array="san1",reason="PeerMissing"}', values: 1x7 stale}
      - {series: 'lunar_array_health_finding{array="san1",reason="Resyncing"}', values: _x8 1x35}
      - {series: 'lunar_array_health_finding{array="san1",reason="WitnessMissing"}', values: 1x7 stale}
    alert_rule_test:
      - {alertname: LunarPairHasOneCopy, eval_time: 4m}
      - {alertname: LunarPairResyncing, eval_time: 30m}
      - {alertname: LunarArrayUnhealthy, eval_time: 6m}
      - {alertname: LunarArrayUnhealthy, eval_time: 30m}
      - alertname: LunarPairHasOneCopy
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, array: san1, reason: PeerMissing}
            exp_annotations:
              summary: Array san1 has one copy of its volumes, and reports PeerMissing.
              description: The loss of its active host would stop it. Run array-agent status there, and bring the other host back or replace it.
      - alertname: LunarPairResyncing
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, array: san1}
            exp_annotations:
              summary: A host of array san1 is still catching up.
              description: It cannot take over until it has. Keep the active host running; array-agent status shows the progress.
      - alertname: LunarPairWitnessMissing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, array: san1}
            exp_annotations:
              summary: Array san1 has lost its witness.
              description: The loss or reboot of either host would stop it. Bring the witness back, or run array-agent pair witness on a machine with its address.

  - name: a volume is gone
    interval: 1m
    input_series:
      - {series: 'lunar_array_volume_not_found_total{array="san1"}', values: 0x4 1x30}
    alert_rule_test:
      - {alertname: LunarVolumeGone, eval_time: 4m}
      - alertname: LunarVolumeGone
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, array: san1}
            exp_annotations:
              summary: Array san1 no longer has a volume that Kubernetes asks for.
              description: The controller's log names it. Restore it on the array, or restore its claim from a snapshot.
      - {alertname: LunarVolumeGone, eval_time: 25m}

  - name: a lost network is one alert for the node, and a slow stage is no emergency
    interval: 1m
    input_series:
      - {series: 'lunar_node_volume_finding{node="n1",volume="v1:san1:a",status="degraded",reason="PathsMissing"}', values: 1x9 stale}
      - {series: 'lunar_node_volume_finding{node="n1",volume="v1:san1:b",status="degraded",reason="PathsMissing"}', values: 1x9 stale}
      - {series: 'lunar_node_volume_finding{node="n2",volume="v1:san1:c",status="inaccessible",reason="FilesystemReadOnly"}', values: 1x40}
      - {series: 'lunar_node_volume_finding{node="n2",volume="v1:san1:d",status="inaccessible",reason="NotMounted"}', values: 1x40}
    alert_rule_test:
      - {alertname: LunarPathsMissing, eval_time: 4m}
      - alertname: LunarPathsMissing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, node: n1}
            exp_annotations:
              summary: Volumes on node n1 lack some of their paths.
              description: Check the node's storage networks and the array's portals. Lunar adds each path again when it returns.
      - {alertname: LunarPathsMissing, eval_time: 11m}
      - {alertname: LunarVolumeInaccessible, eval_time: 1m}
      - alertname: LunarVolumeInaccessible
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, node: n2, volume: "v1:san1:c", reason: FilesystemReadOnly}
            exp_annotations:
              summary: Volume v1:san1:c has FilesystemReadOnly on node n2.
              description: For AllPathsDown, check the array and the network. Otherwise delete the pod, so that the volume is mounted afresh.
      - {alertname: LunarVolumeDegraded, eval_time: 29m}
      - alertname: LunarVolumeDegraded
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, node: n2, volume: "v1:san1:d", reason: NotMounted}
            exp_annotations:
              summary: Volume v1:san1:d has NotMounted on node n2.
              description: Read the log of the node's lunar-node pod, and do as kubectl describe pvc says.

  - name: a host is mended
    interval: 1m
    input_series:
      - {series: 'lunar_node_host_check{node="n1",check="iscsid",status="failed"}', values: 1x9 stale}
      - {series: 'lunar_node_host_check{node="n1",check="iscsid",status="ok"}', values: _x10 1x5}
      - {series: 'lunar_node_host_check{node="n1",check="tools",status="warning"}', values: 1x15}
    alert_rule_test:
      - alertname: LunarHostCheckFailing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, node: n1, check: iscsid}
            exp_annotations:
              summary: Node n1 fails the check iscsid.
              description: Volumes may not mount there. Apply the fix that csi-driver doctor prints in the node's lunar-node pod.
      - {alertname: LunarHostCheckFailing, eval_time: 11m}

  - name: one node is failed over, and another keeps its volumes
    interval: 1m
    input_series:
      - {series: 'lunar_lost_node_volumes{lost_node="n1",state="NodeLost"}', values: 2 stale}
      - {series: 'lunar_lost_node_volumes{lost_node="n2",state="NodeLost"}', values: 1 stale}
      - {series: 'lunar_lost_node_volumes{lost_node="n2",state="FailoverHeld"}', values: _ 1x9}
      - {series: 'lunar_failover_actions_total{action="NodeFenced"}', values: 0 2x30}
      - {series: 'lunar_failover_actions_total{action="FailedOver"}', values: 0 2x30}
    alert_rule_test:
      - {alertname: LunarVolumeOnLostNode, eval_time: 2m}
      - alertname: LunarVolumeOnLostNode
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, lost_node: n2}
            exp_annotations:
              summary: Node n2 is lost, and still holds volumes.
              description: Their pods cannot move. kubectl describe pvc says why failover does not act, and csi-driver explain what to do.
      - alertname: LunarFailoverActed
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, action: NodeFenced}
            exp_annotations:
              summary: Failover has taken the action NodeFenced.
              description: Find out why the node or the volume failed. kubectl get events --all-namespaces names the claims.
      - {alertname: LunarFailoverActed, eval_time: 20m}

  - name: a backup fails, is late, and is then made
    interval: 1m
    input_series:
      - {series: 'lunar_backup_finding{instance="a",claim_namespace="shop",claim="db",reason="BackupFailed"}', values: 1x20 stale}
      - {series: 'lunar_backup_finding{instance="b",claim_namespace="shop",claim="db",reason="BackupFailed"}', values: 1x20 stale}
      - {series: 'lunar_backup_finding{instance="a",claim_namespace="shop",claim="db",reason="BackupLate"}', values: _x5 1x15 stale}
    alert_rule_test:
      - alertname: LunarBackupFailed
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, claim_namespace: shop, claim: db}
            exp_annotations:
              summary: The last backup of claim shop/db has failed.
              description: Run kubectl describe pvc, or read the log of the last pod of the CronJob lunar-backup. Then back the claim up again.
      - {alertname: LunarBackupLate, eval_time: 14m}
      - alertname: LunarBackupLate
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, claim_namespace: shop, claim: db}
            exp_annotations:
              summary: Claim shop/db has no recent backup.
              description: What was written since has no copy off the array. Read the events of the CronJob lunar-backup, and the log of its last pod.
      - {alertname: LunarBackupFailed, eval_time: 22m}
      - {alertname: LunarBackupLate, eval_time: 22m}
