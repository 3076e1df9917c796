# MariaDB without root. First:
#   kubectl create secret generic mariadb --from-literal=password=PASSWORD
apiVersion: v1
kind: Service
metadata:
  name: mariadb
spec:
  clusterIP: None
  selector: {app: mariadb}
  ports:
    - {name: mysql, port: 3306}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: mariadb
spec:
  serviceName: mariadb
  selector:
    matchLabels: {app: mariadb}
  template:
    metadata:
      labels: {app: mariadb}
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: mariadb
          image: mariadb:11.4
          args: [--datadir=/var/lib/mysql/data]
          env:
            - name: MARIADB_ROOT_PASSWORD
              valueFrom:
                secretKeyRef: {name: mariadb, key: password}
          readinessProbe:
            tcpSocket: {port: 3306}
          volumeMounts:
            - {name: data, mountPath: /var/lib/mysql}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        storageClassName: lunar
        accessModes: [ReadWriteOncePod]
        resources:
          requests: {storage: 2Gi}
