"""mfarm_gate/audit.schema.json, from the model that writes audit.json."""

import json

from gate.evidence.stored import StoredAudit


def text():
    schema = StoredAudit.model_json_schema(mode="serialization")
    # The model has defaults for the sake of programs that build one; every release has written all of these.
    for part in (schema, schema["$defs"]["FindingPart"]):
        part["required"] = list(part["properties"])
    return json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema, indent=1) + "\n"


if __name__ == "__main__":
    print(text(), end="")
