apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [api.yaml, worker.yaml, volume.yaml]
patches:
  - path: pod.yaml
    target: { kind: Deployment }
images:
  - { name: coverset, newTag: cpu }
