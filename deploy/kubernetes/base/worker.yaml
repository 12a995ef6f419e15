apiVersion: apps/v1
kind: Deployment
metadata: { name: coverset-worker }
spec:
  replicas: 2
  selector:
    matchLabels: { app: coverset-worker }
  template:
    metadata:
      labels: { app: coverset-worker }
    spec:
      containers:
        - name: coverset
          args: [worker]
