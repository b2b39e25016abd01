"""Past audits: listed, compared, filed, and judged again under another policy."""
