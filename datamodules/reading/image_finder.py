"""Which files of a folder are images, or IDX files of many."""

import re
from collections.abc import Sequence
from pathlib import Path

from ..core.errors import DataError
from ..sources.finding import DropLists, Finder

SUFFIXES = [
    ".png",
    ".jpg",
    ".jpeg",
    ".bmp",
    ".gif",
    ".pgm",
    ".ppm",
    ".pbm",
    ".tif",
    ".tiff",
    ".webp",
]
DATASETS = {"mnist": "MNIST", "fashion_mnist": "FashionMNIST", "emnist": "EMNIST"}

_IDX_IMAGES = re.compile(r"(.*)images([-._])idx3([-._]ubyte)(\.gz)?", re.IGNORECASE)


class ImageFinder(Finder):
    """Prefers IDX files to loose images, and downloads a named `dataset` that is absent.

    With `has_patterns` the user names the splits, so a folder may hold several IDX data sets.
    """

    def __init__(self, suffixes: Sequence[str], dataset: str | None, has_patterns: bool) -> None:
        super().__init__(suffixes or SUFFIXES)
        self.dataset, self.has_patterns = dataset, has_patterns

    def accepts(self, path: Path) -> bool:
        return super().accepts(path) or "ubyte" in path.name.lower()

    def prepare(self, root: Path) -> None:
        if self.dataset and not (root.is_file() or any(map(self.accepts, root.rglob("*")))):
            self._download(root)

    def data_among(self, root: Path, files: Sequence[Path], drop_lists: DropLists) -> list[Path]:
        files = super().data_among(root, files, drop_lists)
        # torchvision leaves each file both packed and unpacked.
        stacks = {str(p).removesuffix(".gz"): p for p in files if _IDX_IMAGES.fullmatch(p.name)}
        if not stacks:
            return files
        variant = (self.dataset or "").partition("emnist_")[2]
        files = [path for path in stacks.values() if variant in path.name.lower()]
        sets = {re.sub(r"train|test|t10k|\.gz", "", path.name.lower()) for path in files}
        if len(sets) != 1 and not self.has_patterns:
            raise DataError(f"{root} holds {len(sets)} IDX data sets; choose with data.dataset")
        return files

    def companions(self, path: Path) -> list[Path]:
        if not (found := _IDX_IMAGES.fullmatch(path.name)):
            return []
        wanted = f"{found[1]}labels{found[2]}idx1{found[3]}".lower()
        return [
            p for p in sorted(path.parent.iterdir()) if p.name.lower().removesuffix(".gz") == wanted
        ]

    def _download(self, folder: Path) -> None:
        from torchvision import datasets

        name, _, variant = str(self.dataset).partition("emnist_")
        options = {"split": variant} if variant else {}
        try:
            getattr(datasets, DATASETS[name or "emnist"])(str(folder), download=True, **options)
        except (OSError, RuntimeError) as error:
            raise DataError(
                f"cannot download {self.dataset}; put its IDX files in {folder}"
            ) from error
