# PostgreSQL on an encrypted claim. It needs the Secrets tdefs-key and pg-password.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: pg
spec:
  selector:
    matchLabels: {app: pg}
  template:
    metadata:
      labels: {app: pg}
    spec:
      securityContext: {runAsUser: 999, runAsGroup: 999, fsGroup: 999, fsGroupChangePolicy: OnRootMismatch}
      # The direct path, if the class has preload: "true". Otherwise the library does nothing.
      initContainers:
        - name: library
          image: localhost/tdefs-csi:0.2.0
          command: [cp, /usr/lib/tdefs/libtdefs.so, /tdefs/]
          volumeMounts:
            - {name: library, mountPath: /tdefs}
      containers:
        - name: postgres
          image: postgres:17
          env:
            - {name: PGDATA, value: /var/lib/postgresql/data/pgdata}
            - {name: LD_PRELOAD, value: /tdefs/libtdefs.so}
            - name: POSTGRES_PASSWORD
              valueFrom: {secretKeyRef: {name: pg-password, key: password}}
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql/data}
            - {name: library, mountPath: /tdefs, readOnly: true}
      volumes:
        - {name: library, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        storageClassName: tdefs
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
