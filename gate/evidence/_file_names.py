"""The names of an audit's files, in --out and in its MLflow run."""

AUDIT = "audit.json"
PREDICTIONS = "predictions.parquet"
REPORT = "report.html"
CARD = "model-card.md"
DATA_DOCS = "data-docs.html"
GROUPS = "groups.json"
