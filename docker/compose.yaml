# MLflow with the guard, its database, and the watcher. `make up` makes the secrets and starts it.
name: mfarm-gate

x-service: &service
  image: ${SERVICE_IMAGE:?run make up}
  user: ${GATE_USER:?run make up}
  restart: unless-stopped
  init: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges]

services:
  postgres:
    image: ${POSTGRES_IMAGE:?run make up}
    restart: unless-stopped
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run make up}
    networks: [database]
    volumes: [database:/data]
    healthcheck:
      test: [CMD, pg_isready, --quiet, --host, 127.0.0.1]
      interval: 3s
      retries: 40

  mlflow:
    <<: *service
    entrypoint: [mlflow, server]
    command:
      - --host=0.0.0.0
      - --workers=2
      - --artifacts-destination=/artifacts
      - --allowed-hosts=mlflow:5000,localhost:*,127.0.0.1:*
    environment:
      GATE_CONFIG: /config/gate.yaml
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg2://mlflow:${POSTGRES_PASSWORD}@postgres/mlflow
      MLFLOW_DISABLE_TELEMETRY: "true"
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
      MLFLOW_WEBHOOK_SECRET_ENCRYPTION_KEY: ${WEBHOOK_ENCRYPTION_KEY:?run make up}
      # The watcher has a private address and no certificate.
      MLFLOW_WEBHOOK_ALLOWED_SCHEMES: http,https
      MLFLOW_WEBHOOK_ALLOW_PRIVATE_IPS: "true"
    networks: [default, database]
    ports: ["127.0.0.1:${MLFLOW_PORT:-5000}:5000"]
    volumes:
      - ${STACK:?run make up}/config:/config:ro
      - artifacts:/artifacts
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:5000/health')"]
      interval: 5s
      start_period: 5m

  watcher:
    <<: *service
    command: [watch, --state=/state, --host=0.0.0.0, --webhook-url=http://watcher:8750/webhook]
    # Whoever controls this container controls the host: see docs/operating.md.
    group_add: ["${DOCKER_GROUP:?run make up}"]
    environment:
      GATE_CONFIG: /config/gate.yaml
      GATE_SIGNING_KEY: /keys/gate.key
      GATE_CHAT_WEBHOOK: ${GATE_CHAT_WEBHOOK:-}
      GATE_ENDPOINT_KEY: ${GATE_ENDPOINT_KEY:-}
      HF_TOKEN: ${HF_TOKEN:-}
      MLFLOW_TRACKING_URI: http://mlflow:5000
    ports: ["127.0.0.1:${WATCHER_PORT:-8750}:8750"]
    volumes:
      - ${STACK}/config:/config:ro
      - ${STACK}/keys:/keys:ro
      - ${STACK}/benchmarks:/benchmarks:ro
      - ${STACK}/models:/models:ro
      - state:/state
      - work:/work
      - /var/run/docker.sock:/var/run/docker.sock
    depends_on:
      mlflow: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8750/health')"]
      interval: 5s
      start_period: 5m

networks:
  database: {internal: true}

volumes: {database: {}, artifacts: {}, state: {}, work: {}}
