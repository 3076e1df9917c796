# A copy of the claim in claim.yaml, on the same array. It may be larger than its source, but not smaller.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: clone
spec:
  storageClassName: lunar
  dataSource: {kind: PersistentVolumeClaim, name: data}
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 2Gi}
