# A claim, and a pod that uses it. The claim stays Pending until the pod is scheduled.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
spec:
  storageClassName: lunar
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Gi}
---
apiVersion: v1
kind: Pod
metadata:
  name: hello
spec:
  containers:
    - name: hello
      image: busybox:1.37
      # Without the trap, a node that shuts down would wait 90 seconds for this pod.
      command: [sh, -ec, "date >>/data/started; sync; trap exit TERM; sleep 86400 & wait"]
      volumeMounts:
        - {name: data, mountPath: /data}
  volumes:
    - name: data
      persistentVolumeClaim: {claimName: data}
