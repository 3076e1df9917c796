# Applied over claim.yaml, this grows the volume and its filesystem while the pod runs.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
spec:
  storageClassName: lunar
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 3Gi}
