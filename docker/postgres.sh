#!/bin/bash
# Makes the database on the first start, under a draft name so that a half-made one is never used.
set -euo pipefail
if [ ! -d "$PGDATA" ]; then
    rm -rf "$PGDATA.new"
    initdb --pgdata "$PGDATA.new" --username mlflow --pwfile <(echo "$POSTGRES_PASSWORD") \
        --auth scram-sha-256 --encoding UTF8 --locale C.UTF-8
    echo "host all all samenet scram-sha-256" >> "$PGDATA.new/pg_hba.conf"
    echo "CREATE DATABASE mlflow" | postgres --single -D "$PGDATA.new" postgres
    mv "$PGDATA.new" "$PGDATA"
fi
exec postgres -c listen_addresses='*'
