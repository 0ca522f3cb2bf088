"""What commands share: JSON, and files that are written whole or not at all."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which takes the place of `path` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.stem}.{os.getpid()}{path.suffix}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def to_json(value: Any) -> str:
    """Strict JSON for results, arrays and plain containers."""
    from postselect.numeric.report import plain

    return json.dumps(plain(value), indent=2, ensure_ascii=False, allow_nan=False)


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
