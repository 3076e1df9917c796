# The data and the log of statefulset.yaml at one instant. Each claim gets a VolumeSnapshot to restore from.
apiVersion: groupsnapshot.storage.k8s.io/v1
kind: VolumeGroupSnapshot
metadata:
  name: mariadb
spec:
  volumeGroupSnapshotClassName: lunar
  source:
    selector:
      matchLabels: {app: mariadb}
