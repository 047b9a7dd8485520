"""Runs quantplan's Jinja, through render_template.c."""

import json
from pathlib import Path
from typing import Any

from support.programs import DRIVERS, run

BOS, EOS = "<s>", "</s>"


def render_all(jobs: list[dict[str, Any]], scratch: Path) -> list[dict[str, Any]]:
    (scratch / "jobs.json").write_text(json.dumps(jobs))
    return list(json.loads(run(DRIVERS / "render_template", scratch / "jobs.json").stdout))


def render(template: str, scratch: Path, **variables: Any) -> dict[str, Any]:
    """{"text"}, or {"error", "rejected"}."""
    return render_all([{"template": template, "variables": variables}], scratch)[0]


def record_job(template: str, record: Any) -> dict[str, Any]:
    """A job that writes a data set's chat as calibration would."""
    return {"template": template, "record": record, "bos": BOS, "eos": EOS}
