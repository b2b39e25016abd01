"""mfarm_gate/audit.schema.json, from the model that writes audit.json."""

import json
from pathlib import Path

from mfarm_gate.gate.record import json_format


def text():
    schema = json_format().json_schema(mode="serialization")
    # The model has defaults for the sake of programs that build one. Required is what every release has written.
    first = json.loads((Path(__file__).parents[1] / "fixtures/format-1/audit.json").read_text())
    schema["required"] = list(first)
    schema["$defs"]["Finding"]["required"] = list(first["findings"][0])
    return json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema, indent=1) + "\n"


if __name__ == "__main__":
    print(text(), end="")
