# Chart values, on top of values.yaml: each night, back up the claims labelled iscsi.lunar.csi/backup=true.
# First make the Secret lunar-backup, as docs/using/runbook.md tells.
backup:
  schedule: "30 2 * * *"
  timeZone: Europe/Berlin
  keep: {daily: 7, weekly: 4, monthly: 6}
# A backup is read from a snapshot.
snapshots:
  enabled: true
