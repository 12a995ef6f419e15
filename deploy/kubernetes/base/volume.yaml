# Its storage class must pass file locks between machines, as NFS 4 and CephFS do.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: { name: coverset }
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 200Gi }
