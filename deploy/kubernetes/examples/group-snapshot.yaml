# Several claims of one array at one instant, such as a database's data and log. First:
#   kubectl label pvc data log snapshot-group=database
# Each claim gets a VolumeSnapshot of its own to restore from.
apiVersion: groupsnapshot.storage.k8s.io/v1
kind: VolumeGroupSnapshot
metadata:
  name: database
spec:
  volumeGroupSnapshotClassName: lunar
  source:
    selector:
      matchLabels: {snapshot-group: database}
