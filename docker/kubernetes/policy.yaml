# Admits a Pod to a namespace labelled mfarm-gate/enforce only if it serves what `mfarm-gate fetch` wrote.
# For a cluster's administrator. docs/deploying.md has the set-up and the limits.
apiVersion: v1
kind: Namespace
metadata:
  name: mfarm-gate
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: admission
  namespace: mfarm-gate
data:
  image: registry.example/mfarm-gate-service:0.1.0 # best named by its digest
  trackingUri: https://mlflow.example
  # Each env.NAME is a variable that the init container must set to just this value, such as:
  # env.REQUESTS_CA_BUNDLE: /etc/mfarm-gate/ca.pem
  # env.MLFLOW_WORKSPACE: clinical
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: mfarm-gate
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: ConfigMap}
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [pods, pods/ephemeralcontainers]
  # A Pod that is being deleted must be able to lose its finalizers, also after `image` has changed.
  matchConditions:
    - name: its-spec-changes
      expression: oldObject == null || object.spec != oldObject.spec
  variables:
    - name: inits
      expression: object.spec.?initContainers.orValue([])
    - name: gates
      expression: variables.inits.filter(c, c.name == 'mfarm-gate')
    - name: others
      expression: >-
        variables.inits.filter(c, c.name != 'mfarm-gate').map(c, dyn(c)) + object.spec.containers.map(c, dyn(c))
        + object.spec.?ephemeralContainers.orValue([]).map(c, dyn(c))
    - name: volumes
      expression: object.spec.?volumes.orValue([])
    - name: gateMounts
      expression: "{'approved-model': '/models', 'gate-config': '/etc/mfarm-gate', 'gate-work': '/work', 'gate-tmp': '/tmp'}"
    - name: logins
      expression: >-
        ['MLFLOW_TRACKING_USERNAME', 'MLFLOW_TRACKING_PASSWORD', 'MLFLOW_TRACKING_TOKEN', 'HF_TOKEN',
         'AWS_ACCESS_KEY_ID', 'AWS_SECRET_ACCESS_KEY', 'AWS_DEFAULT_REGION', 'AWS_REGION', 'MLFLOW_S3_ENDPOINT_URL',
         'AWS_ROLE_ARN', 'AWS_WEB_IDENTITY_TOKEN_FILE', 'AWS_STS_REGIONAL_ENDPOINTS',
         'AWS_CONTAINER_CREDENTIALS_FULL_URI', 'AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE']
    - name: tokenMounts # Kubernetes adds the first, and EKS the others for a role
      expression: >-
        ['/var/run/secrets/kubernetes.io/serviceaccount', '/var/run/secrets/eks.amazonaws.com/serviceaccount',
         '/var/run/secrets/pods.eks.amazonaws.com/serviceaccount']
    - name: fixed
      expression: params.data.filter(key, key.startsWith('env.')).map(key, key.substring(4))
  validations:
    - message: The Pod needs an init container named mfarm-gate, which must end before the server starts.
      expression: variables.gates.exists(c, !has(c.restartPolicy))

    # A privileged container, or one that sees the gate's process, could write to its volume.
    - message: The namespace needs the label pod-security.kubernetes.io/enforce, set to baseline or restricted.
      expression: >-
        ['baseline', 'restricted'].exists(level,
          namespaceObject.metadata.labels[?'pod-security.kubernetes.io/enforce'].orValue('') == level)

    - message: The Pod must not set shareProcessNamespace.
      expression: "!object.spec.?shareProcessNamespace.orValue(false)"

    - message: An ephemeral container must not have mfarm-gate as its target.
      expression: object.spec.?ephemeralContainers.orValue([]).all(c, c.?targetContainerName.orValue('') != 'mfarm-gate')

    - messageExpression: "'The init container mfarm-gate must have the image ' + params.data.image + '.'"
      expression: variables.gates.all(c, c.image == params.data.image)

    - message: >-
        The init container mfarm-gate must have the command
        [mfarm-gate, fetch, --config=/etc/mfarm-gate/gate.yaml, --out=/models/approved], and the model as its one argument.
      expression: >-
        variables.gates.all(c,
          c.?command.orValue([]) == ['mfarm-gate', 'fetch', '--config=/etc/mfarm-gate/gate.yaml', '--out=/models/approved']
          && size(c.?args.orValue([])) == 1 && c.args[0].startsWith('models:/'))

    # Another variable could add a trusted key, or load other code. Another registry could hide a revocation.
    - messageExpression: >-
        'The init container mfarm-gate must set MLFLOW_TRACKING_URI to ' + params.data.trackingUri
        + ', and may set no other variable but ' + (variables.fixed + variables.logins).join(', ') + '.'
      expression: >-
        variables.gates.all(c,
          !has(c.envFrom) && has(c.env) && c.env.exists(e, e.name == 'MLFLOW_TRACKING_URI')
          && c.env.all(e, e.name == 'MLFLOW_TRACKING_URI'
            ? e.?value.orValue('') == params.data.trackingUri
            : e.name in variables.logins || e.name in variables.fixed))

    - messageExpression: >-
        'The init container mfarm-gate must set ' + variables.fixed.join(', ')
        + ' as the ConfigMap admission in the namespace mfarm-gate does.'
      expression: >-
        variables.gates.all(c, variables.fixed.all(name,
          c.?env.orValue([]).exists(e, e.name == name)
          && c.env.all(e, e.name != name || (has(e.value) && e.value == params.data['env.' + name]))))

    - message: >-
        The init container mfarm-gate must mount approved-model at /models and gate-config at /etc/mfarm-gate, each whole.
        It may also mount gate-work at /work, gate-tmp at /tmp, base models at /bases, and the service account's token.
      expression: >-
        variables.gates.all(c,
          has(c.volumeMounts) && !has(c.volumeDevices) && c.?terminationMessagePath.orValue('') == '/dev/termination-log'
          && ['approved-model', 'gate-config'].all(name, c.volumeMounts.exists(m, m.name == name))
          && c.volumeMounts.all(m, m.name in variables.gateMounts
            ? m.mountPath == variables.gateMounts[m.name] && !has(m.subPath) && !has(m.subPathExpr)
            : m.mountPath == '/bases' || m.mountPath in variables.tokenMounts))

    - message: The volumes approved-model, gate-work and gate-tmp must be of the kind emptyDir, which no other Pod can write.
      expression: variables.volumes.all(v, !(v.name in ['approved-model', 'gate-work', 'gate-tmp']) || has(v.emptyDir))

    - message: The volume gate-config must be the ConfigMap mfarm-gate, with each file under its own name.
      expression: >-
        variables.volumes.all(v, v.name != 'gate-config' || (has(v.configMap) && v.configMap.name == 'mfarm-gate'
          && v.configMap.?items.orValue([]).all(item, ('/' + item.path).endsWith('/' + item.key))))

    - message: The first container, the server, must mount approved-model at /models.
      expression: object.spec.containers[0].?volumeMounts.orValue([]).exists(m, m.name == 'approved-model')

    - message: >-
        Other containers may mount approved-model only whole and read-only at /models, nothing else there, and neither
        gate-work nor gate-tmp. Write each mountPath plainly, from the root.
      expression: >-
        variables.others.all(c,
          !c.?terminationMessagePath.orValue('').contains('models') && c.?volumeMounts.orValue([]).all(m,
            m.name == 'approved-model'
              ? m.?readOnly.orValue(false) && m.mountPath == '/models' && !has(m.subPath) && !has(m.subPathExpr)
              : !(m.name in ['gate-work', 'gate-tmp']) && m.mountPath.matches(r'^(/\.?[\w-][\w.-]*)+/?$')
                && !(m.mountPath + '/').startsWith('/models/')))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: mfarm-gate
spec:
  policyName: mfarm-gate
  validationActions: [Deny]
  paramRef: {name: admission, namespace: mfarm-gate, parameterNotFoundAction: Deny}
  matchResources:
    namespaceSelector:
      matchLabels: {mfarm-gate/enforce: "true"}
