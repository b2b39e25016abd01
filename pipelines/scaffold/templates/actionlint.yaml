self-hosted-runner:
  labels: [gpu, deploy]
