"""The trained models that come with sparselight, which a name stands for in place of a path."""

from pathlib import Path

_FOLDER = Path(__file__).with_name("packaged")


def model_file(given: str | Path) -> Path:
    """Find the file that a path or a name such as `aerial` means. A user's own file comes first."""
    path = Path(given).expanduser()
    packaged = _FOLDER / f"{path.name}.safetensors"
    is_name = str(path) == path.name and not path.is_file()
    return packaged if is_name and packaged.is_file() else path


def packaged_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.safetensors"))
