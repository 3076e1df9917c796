# A snapshot of an encrypted claim, restored so that a backup pod reads ciphertext, LUKS header included.
# It needs no passphrase.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: lunar-ciphertext
provisioner: iscsi.lunar.csi
volumeBindingMode: WaitForFirstConsumer
allowedTopologies: # the nodes where the driver has registered
  - matchLabelExpressions: [{key: iscsi.lunar.csi/node, values: ["true"]}]
parameters:
  encryption: ciphertext
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: backup
spec:
  storageClassName: lunar-ciphertext
  volumeMode: Block
  # A snapshot of a filesystem can be restored as Block only if its VolumeSnapshotContent has the annotation
  # snapshot.storage.kubernetes.io/allow-volume-mode-change: "true"
  dataSource: {apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: encrypted}
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Gi}
