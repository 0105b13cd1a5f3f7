"""Prints the JSON Schema of `koda.toml`, for editors."""

import json

from tui.runtime.config.models import Config


def schema() -> str:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(dialect | Config.model_json_schema(), indent=2)


if __name__ == "__main__":
    print(schema())
