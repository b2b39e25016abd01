#!/usr/bin/env bash
# Pushes the images that `make images` built, and prints each by its digest: publish.sh REGISTRY/OWNER VERSION [IMAGE...]
set -euo pipefail
prefix=${1,,} version=$2
shift 2
[ $# -gt 0 ] || set -- scoring service postgres
for image in "$@"; do
    name=$prefix/mfarm-gate-$image
    docker tag "mfarm-gate-$image:$version" "$name:$version"
    docker push --quiet "$name:$version" >&2
    # Docker leaves the host of its default registry out of a digest's name.
    pushed=$(docker image inspect --format '{{range .RepoDigests}}{{println .}}{{end}}' "$name:$version" \
        | grep --fixed-strings "${name#*docker.io/}@")
    echo "$name@${pushed##*@}"
done
