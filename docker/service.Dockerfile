# The gate without torch: `watch`, `verify` and the rest, and an MLflow server with the guard.
ARG BASE=debian:bookworm-slim
FROM ${BASE}

RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates python3 python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/gate \
    && useradd --uid 65532 --home-dir /tmp gate
ENV PATH=/opt/gate/bin:$PATH

COPY docker/service.lock docker/install.sh /opt/gate/
RUN sh /opt/gate/install.sh /opt/gate/service.lock

COPY . /src
# A new volume takes these folders' permissions, and Compose runs the image as its operator.
RUN pip install --no-cache-dir --no-deps /src/docker/slim && rm -rf /src && install -d -m 1777 /work /state /artifacts

ENV HOME=/tmp GATE_WORK_DIR=/work/audits HF_HOME=/work/hub
USER 65532
ENTRYPOINT ["mfarm-gate"]
