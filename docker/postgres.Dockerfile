# Debian's PostgreSQL, with one database that the stack's network reaches by password.
ARG BASE=debian:bookworm-slim
FROM ${BASE}

RUN apt-get update \
    && apt-get install --yes --no-install-recommends postgresql-15 \
    && rm -rf /var/lib/apt/lists/* /var/lib/postgresql/15 \
    && install -d -o postgres -g postgres -m 700 /data
ENV PATH=/usr/lib/postgresql/15/bin:$PATH PGDATA=/data/15

COPY docker/postgres.sh /usr/local/bin/
USER postgres
STOPSIGNAL SIGINT
CMD ["bash", "/usr/local/bin/postgres.sh"]
