"""The largest inputs that the gate reads. Each is far above real use, and docs/security.md lists them."""

YAML_BYTES = 250_000  # a policy, a spec, gate.yaml or an MLmodel
YAML_VALUES = 20_000  # these three are counted after aliases expand
YAML_CHARACTERS = 1_000_000
YAML_DEPTH = 20
RULES = 500  # and as many waivers
TIERS = 20
TEMPLATE_CHARACTERS = 20_000
GROUPS = 64  # without BASE
PROMPT_CHARACTERS = 200_000
TABLE_BYTES = 2_000_000_000  # unpacked, for a table that is read whole
TABLE_LINES = 20_000_000
PREDICTION_ROWS = 2_000_000  # `check` needs up to 1,700 bytes of memory a row
PREDICTION_BYTES = 800_000_000  # of text, in the columns that are read
ROW_BYTES = 8_000_000
XLSX_BYTES = 300_000_000  # unpacked
XLSX_CELLS = 10_000_000
JSON_BYTES = 50_000_000  # a candidate's config, index or remedy.json
WEBHOOK_BYTES = 1_000_000
