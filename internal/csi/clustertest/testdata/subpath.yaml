# A pod that sees the database's claim read-only, through a subPath.
apiVersion: v1
kind: Pod
metadata:
  name: reader
spec:
  securityContext: {runAsUser: 999}
  terminationGracePeriodSeconds: 1
  containers:
    - name: reader
      image: postgres:15
      args: [sleep, infinity]
      volumeMounts:
        - {name: data, mountPath: /data, subPath: pgdata}
  volumes:
    - {name: data, persistentVolumeClaim: {claimName: data-pg-0, readOnly: true}}
