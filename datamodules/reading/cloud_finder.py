"""Which files of a folder are point clouds, and which of them together make one."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ..formats.converting import how_to_convert
from ..formats.path_templates import Layout, Members, clouds_among, members_of
from ..formats.point_files import files_named_in, has_our_reader, readable_suffixes
from ..sources.finding import DropLists, Finder
from ..sources.folder_structure import natural_key
from ..sources.listing import without

# These hold rows of numbers too, so only their names tell them from points.
_CALIBRATION = re.compile(
    r"(calib(ration)?(_\w+_to_\w+)?|poses?|times(tamps(_start|_end)?)?|(in|ex)trinsics?)\.(txt|csv)",
    re.IGNORECASE,
)


class CloudFinder(Finder):
    """Finds point files in any registered format, or only those with these `suffixes`."""

    def __init__(self, suffixes: Sequence[str], layouts: Sequence[Layout]) -> None:
        super().__init__(suffixes or readable_suffixes())
        self.layouts = layouts
        self._members: dict[Path, Members] = {}  # of the clouds that were found in folders

    def members_of(self, path: Path) -> Members:
        """The files that make up one cloud."""
        return self._members.get(path) or members_of(path, self.layouts)

    def companions(self, path: Path) -> list[Path]:
        others = [file for file in self.members_of(path).paths if file != path]
        return others + files_named_in(path)

    def is_fork_safe(self, path: Path) -> bool:
        return all(has_our_reader(file.path) for file in self.members_of(path).points)

    def is_metadata(self, path: Path) -> bool:
        return _CALIBRATION.fullmatch(path.name) is not None

    def data_among(self, root: Path, files: Sequence[Path], drop_lists: DropLists) -> list[Path]:
        files = without(files, self.is_metadata, "file(s) of calibration or metadata")
        buffers = {buffer for file in files for buffer in files_named_in(file)}
        files = [file for file in files if file not in buffers]
        clouds = clouds_among(root, list(filter(self.accepts, files)), self.layouts)
        labels = {file for members in clouds.values() for file in members.fields.values()}
        files = drop_lists([file for file in files if file not in labels])
        kept = set(files)
        clouds = {
            cloud: members
            for cloud, members in clouds.items()
            if any(file.path in kept for file in members.points)
        }
        claimed = {file.path for members in clouds.values() for file in members.points}
        others = [file for file in files if file not in claimed]
        others = super().data_among(root, others, drop_lists)
        if any(members.layout and members.layout.only for members in clouds.values()):
            others = without(others, lambda _: True, "file(s) that data.layout does not name")
        if folders := clouds.keys() - claimed:
            what = "other file(s) in folders that are one scan each"
            others = without(others, lambda file: not folders.isdisjoint(file.parents), what)
        found = {file: members_of(file, ()) for file in others} | clouds
        self._members = self._members | found  # a new mapping, since copies share the old one
        return sorted(found, key=lambda path: natural_key(str(path)))

    def advice_on(self, files: Sequence[Path]) -> str:
        unread = Counter(file.suffix for file in files if file.suffix and not self.accepts(file))
        return "".join(f". As for {end}: {how_to_convert(end)}" for end, _ in unread.most_common(1))
