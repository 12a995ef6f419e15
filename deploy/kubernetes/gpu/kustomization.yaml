# Every pod gets a GPU, so that the replicas can reproduce the workers' calibrations.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
images:
  - { name: coverset, newTag: cuda }
patches:
  - target: { kind: Deployment }
    patch: |
      - { op: add, path: /spec/template/spec/containers/0/resources/limits/nvidia.com~1gpu, value: 1 }
      - { op: replace, path: /spec/template/spec/containers/0/resources/requests, value: { cpu: "8", memory: 6Gi } }
      - { op: replace, path: /spec/template/spec/containers/0/resources/limits/memory, value: 16Gi }
