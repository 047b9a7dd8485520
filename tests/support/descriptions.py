"""Users' own descriptions of architectures."""

import json
import os
from pathlib import Path
from typing import Any

from support.programs import ROOT


def describe(model_type: str, description: Any) -> Path:
    """Puts a description, or the text of one, in the configuration folder."""
    path = Path(os.environ["XDG_CONFIG_HOME"], f"quantplan/architectures/{model_type}.json")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(description if isinstance(description, str) else json.dumps(description))
    return path


def guides_example() -> str:
    page = (ROOT / "docs/guide/new-family.md").read_text()
    return page.split("```json\n")[1].split("```")[0]
