# What the API's pods and the workers' have in common.
apiVersion: apps/v1
kind: Deployment
metadata: { name: any }
spec:
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: coverset
          image: coverset
          env:
            - { name: COVERSET_STORE, value: /shared/calibration_store }
            - { name: COVERSET_MODELS, value: /shared/models }
            - { name: COVERSET_RUN_JOBS, value: "false" }
            - name: COVERSET_DATABASE_URL
              valueFrom:
                secretKeyRef: { name: coverset-database, key: url }
            - name: COVERSET_CORES
              valueFrom:
                resourceFieldRef: { resource: requests.cpu }
          resources:
            requests: { cpu: "2", memory: 2Gi }
            limits: { memory: 6Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: shared, mountPath: /shared }
            - { name: scratch, mountPath: /tmp }
      volumes:
        - name: shared
          persistentVolumeClaim: { claimName: coverset }
        - name: scratch
          emptyDir: {}
