"""Letting `# @package` stand below a comment, a `---` or a byte-order mark."""

import re
from pathlib import Path
from typing import Any

from hydra._internal.config_repository import ConfigRepository

_HEADER = re.compile(r"(?:[ \t]*(?:#.*|---[ \t]*|%YAML.*)?\n)*?[ \t]*#[ \t]*@package[ \t]+(\S+)")
_load_config = ConfigRepository.load_config


def allow_text_above_headers() -> None:
    """Have Hydra look at all that precedes a file's first value. By itself it reads one line."""
    repository: Any = ConfigRepository
    repository.load_config = _load_with_header


def _load_with_header(self: ConfigRepository, config_path: str) -> Any:
    result = _load_config(self, config_path)
    if result and result.path.startswith("file://") and result.header.get("package") is None:
        name = f"{config_path.removesuffix('.yaml')}.yaml"
        text = Path(result.path.removeprefix("file://"), name).read_text("utf-8-sig")
        header = _HEADER.match(text)
        result.header["package"] = header[1] if header else None
    return result
