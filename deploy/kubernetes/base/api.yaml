apiVersion: apps/v1
kind: Deployment
metadata: { name: coverset-api }
spec:
  replicas: 2
  selector:
    matchLabels: { app: coverset-api }
  template:
    metadata:
      labels: { app: coverset-api }
    spec:
      containers:
        - name: coverset
          ports: [{ name: http, containerPort: 8000 }]
          startupProbe:
            httpGet: { path: /health/live, port: http }
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: { path: /health/live, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /health/ready, port: http }
            periodSeconds: 5
            timeoutSeconds: 10
---
apiVersion: v1
kind: Service
metadata: { name: coverset }
spec:
  selector: { app: coverset-api }
  ports: [{ port: 80, targetPort: http }]
