"""MLflow: finding a version, fetching its files, recording its audit, and the server-side guard."""
