# A device without a filesystem. ReadWriteMany lets several nodes write at once, as a live migration of a
# virtual machine needs; the writers must then coordinate. Use ReadWriteOnce for a single node.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: disk
spec:
  storageClassName: lunar
  volumeMode: Block
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 1Gi}
---
apiVersion: v1
kind: Pod
metadata:
  name: raw-block
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: raw-block
      image: busybox:1.37
      command: [sleep, "86400"]
      volumeDevices:
        - {name: disk, devicePath: /dev/xvda}
  volumes:
    - name: disk
      persistentVolumeClaim: {claimName: disk}
