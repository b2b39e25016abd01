# A model server that starts only on approved files. Set the images, the registry and the model.
# The ConfigMap mfarm-gate holds gate.yaml, the policy and the public key: see docs/deploying.md.
apiVersion: v1
kind: Namespace
metadata:
  name: clinical-models
  labels:
    mfarm-gate/enforce: "true"
    pod-security.kubernetes.io/enforce: baseline # a privileged container could write to any volume
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: triage
  namespace: clinical-models
spec:
  strategy: {type: Recreate} # or the old Pod keeps the GPU that the new one waits for, and a revoked version serves on
  selector:
    matchLabels: {app: triage}
  template:
    metadata:
      labels: {app: triage}
    spec:
      automountServiceAccountToken: false
      initContainers:
        - name: mfarm-gate
          image: registry.example/mfarm-gate-service:0.1.0
          command: [mfarm-gate, fetch, --config=/etc/mfarm-gate/gate.yaml, --out=/models/approved]
          args: ["models:/triage/1"] # by number, so that all replicas serve the same version
          env:
            - {name: MLFLOW_TRACKING_URI, value: "https://mlflow.example"}
            - name: MLFLOW_TRACKING_USERNAME
              valueFrom: {secretKeyRef: {name: mlflow-reader, key: username, optional: true}}
            - name: MLFLOW_TRACKING_PASSWORD
              valueFrom: {secretKeyRef: {name: mlflow-reader, key: password, optional: true}}
          volumeMounts:
            - {name: approved-model, mountPath: /models}
            - {name: gate-config, mountPath: /etc/mfarm-gate, readOnly: true}
            - {name: gate-work, mountPath: /work}
            - {name: gate-tmp, mountPath: /tmp}
          terminationMessagePolicy: FallbackToLogsOnError # so that `kubectl describe` says why
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      containers:
        - name: server
          image: registry.example/vllm-openai:v0.36.0
          # What `mfarm-gate fetch --out /models/approved` prints after `vllm serve`. These are for whole weights at 16bit.
          args:
            - /models/approved
            - --served-model-name=triage
            - --dtype=bfloat16
            - --tokenizer-mode=hf
            - --logprobs-mode=processed_logprobs
          ports:
            - containerPort: 8000
          readinessProbe:
            httpGet: {path: /health, port: 8000}
          resources:
            requests: {ephemeral-storage: 40Gi} # `fetch` holds the model twice; this is for 8 billion weights
            limits: {nvidia.com/gpu: 1}
          volumeMounts:
            - {name: approved-model, mountPath: /models, readOnly: true}
      volumes:
        - {name: approved-model, emptyDir: {}}
        - {name: gate-work, emptyDir: {}}
        - {name: gate-tmp, emptyDir: {}}
        - name: gate-config
          configMap:
            name: mfarm-gate
            items:
              - {key: gate.yaml, path: gate.yaml}
              - {key: our-policy.yaml, path: policies/our-policy.yaml}
              - {key: gate.pub, path: keys/gate.pub}
