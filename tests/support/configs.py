"""What a configuration amounts to, seen through the manifest that quantplan saves for it."""

import json
from pathlib import Path
from typing import Any

import yaml

from support.programs import ROOT, quantplan

SCHEMA = json.loads((ROOT / "schema/quantplan.schema.json").read_text())


def saved(*arguments: object, to: str = "saved.yaml", **options: Any) -> dict[str, Any]:
    """The plan's keys, without the version."""
    quantplan("plan", *arguments, "-o", to, "--force", **options)
    manifest: dict[str, Any] = yaml.safe_load(Path(to).read_text())
    assert manifest.pop("quantplan") == 1
    return manifest
