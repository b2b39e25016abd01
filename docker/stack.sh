#!/bin/bash
# Runs `docker compose` on the stack. Before `up`, makes what $STACK still lacks: secrets, a key and a gate.yaml.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
version=$(sed -n 's/^__version__ = "\(.*\)"/\1/p' "$root/gate/__init__.py")
STACK=$(realpath -m "${STACK:-$root/stack}")
DOCKER_GROUP=$(stat -c %g /var/run/docker.sock)
GATE_USER="$(id -u):$(id -g)"
export STACK DOCKER_GROUP GATE_USER
export SERVICE_IMAGE="mfarm-gate-service:$version" POSTGRES_IMAGE="mfarm-gate-postgres:$version"

secret() { head -c 32 /dev/urandom | base64 | tr '+/' '-_'; }

prepare() {
    install -d -m 700 "$STACK"
    mkdir -p "$STACK"/{config,keys,benchmarks,models}
    if [ ! -f "$STACK/.env" ]; then
        (umask 077 && printf 'POSTGRES_PASSWORD=%s\nWEBHOOK_ENCRYPTION_KEY=%s\n' "$(secret)" "$(secret)" > "$STACK/.env")
    fi
    if [ ! -f "$STACK/keys/gate.key" ]; then
        docker run --rm --network none --user "$GATE_USER" --volume "$STACK/keys:/keys" "$SERVICE_IMAGE" \
            keygen --out /keys > /dev/null
    fi
    [ -f "$STACK/config/gate.pub" ] || cp "$STACK/keys/gate.pub" "$STACK/config/"
    [ -f "$STACK/config/clinical-2.yaml" ] || cp "$root/policies/clinical-2.yaml" "$STACK/config/"
    [ -f "$STACK/config/gate.yaml" ] || cp "$root/docker/gate.yaml" "$STACK/config/"
}

compose=(docker compose)
docker compose version > /dev/null 2>&1 || compose=(docker-compose)
case $("${compose[@]}" version --short 2> /dev/null) in
    '' | 1.*) echo "The stack needs Docker Compose 2 or later. Install the package docker-compose-plugin." >&2 && exit 2 ;;
esac
[ "${1:-}" != up ] || prepare
exec "${compose[@]}" --file "$root/docker/compose.yaml" --env-file "$STACK/.env" "$@"
