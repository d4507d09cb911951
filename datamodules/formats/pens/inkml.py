"""InkML: pen strokes as XML."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import webencodings

from ...core.samples import Array
from ..guards import STRAY_BYTE, broken, check_size
from ..remarks import passed_over
from ..text import checked_text, count, decode
from .drawing import Drawing
from .inkml_mappings import on_canvas
from .inkml_traces import Channels, trace_points

_GROUPS = ("traceGroup", "traceView")
_INK = ("trace", *_GROUPS)
_LABEL_TYPES = ("truth", "label", "transcription")
_WRITER_TYPES = ("writer", "writerid", "writer_id", "authorid")
_DEFAULTS = ("DefaultContext", "DefaultTraceFormat", "DefaultCanvasTransform")
_DECLARATION = re.compile(
    rb"""\s*<\?xml[^>]*encoding\s*=\s*["'](?!utf-?16)([\w.:-]+)""", re.IGNORECASE
)
# XML allows no surrogates, so stray bytes pass through the parser as characters for private use.
_HIDE_STRAYS = {0xDC00 + byte: 0x10FE00 + byte for byte in range(128, 256)}
_SHOW_STRAYS = {hidden: stray for stray, hidden in _HIDE_STRAYS.items()}


def read_inkml(path: Path) -> list[Drawing]:
    """Read each innermost labelled group of traces as a drawing, or else all the ink as one."""
    return _Document(path).drawings()


class _Document:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.root, self.lines = _parse(path)
        self.named: dict[str, list[Element]] = {}
        for element in self.root.iter():
            if name := element.get("id"):
                self.named.setdefault(name, []).append(element)
        self.points: dict[Element, Array] = {}  # the points of each pen-down trace
        self.pen_up_traces = self.other_values = 0
        self._read_traces(self.root, Channels(), None)

    def drawings(self) -> list[Drawing]:
        groups = list(_finest_labelled(self.root))
        drawings, used = [], set[Element]()
        writers = dict(_writers(self.root, None))
        for group in groups or [self.root]:
            strokes = self._strokes(group, set()) if groups else self._whole_ink()
            used.update(trace for trace, _ in strokes)
            if filled := [points for _, points in strokes if len(points)]:
                names = _label(group), group.get("id"), writers[group]
                drawings.append(Drawing(filled, *(self._checked(name, group) for name in names)))
        if not drawings:
            raise broken(self.path, "found no traces with points")
        passed_over(self.path, len(groups or drawings) - len(drawings), "group(s) with no points")
        passed_over(self.path, len(self.points.keys() - used), "trace(s) that are in no drawing")
        passed_over(self.path, self.pen_up_traces, "trace(s) with the pen up")
        passed_over(self.path, self.other_values, "value(s) of channels other than X and Y")
        return drawings

    def _whole_ink(self) -> list[tuple[Element, Array]]:
        """List each trace once, with its points. Skip those in `definitions` that no view shows."""
        defined = set(self.root.findall("definitions//trace"))
        for view in self.root.iter("traceView"):
            defined -= {trace for trace, _ in self._strokes(view, set())}
        return [(trace, points) for trace, points in self.points.items() if trace not in defined]

    def _checked(self, name: str | None, group: Element) -> str | None:
        """Refuse a name with a stray byte, at the line of the annotation that holds it."""
        if name is None or (shown := name.translate(_SHOW_STRAYS)) == name:
            return name
        notes = (note for note in self.root.iter("annotation") if name in (note.text or ""))
        return checked_text(self.path, shown, self.lines[next(notes, group)])

    def _refuse(self, element: Element, cause: str) -> NoReturn:
        raise broken(self.path, cause, self.lines[element])

    def _target(self, element: Element, attribute: str, tags: tuple[str, ...]) -> Element | None:
        """Resolve the reference in an attribute to an element of this file with one of `tags`."""
        reference = element.get(attribute)
        if reference is None:
            return None
        name = reference.removeprefix("#")
        found = [other for other in self.named.get(name, []) if other.tag in tags]
        # In CROHME a trace and a group may share an id, and a reference means the trace.
        found = [other for other in found if other.tag == "trace"] or found
        if not found and name in _DEFAULTS:
            return Element(name)
        if len(found) != 1:
            cause = f"{attribute} {reference[:60]!r} names {len(found)} elements of this file"
            self._refuse(element, f"{cause}, and not one")
        return found[0]

    def _read_traces(self, parent: Element, channels: Channels, transform: Element | None) -> None:
        """Read the traces under `parent`, each in the context or format that last precedes it."""
        for element in parent:
            if element.tag in ("context", "traceFormat", "inkSource"):
                if parent.tag != "definitions":
                    channels = self._channels(element, channels)
                    transform = self._transform(element, transform)
            elif element.tag in ("definitions", "traceGroup"):
                own = self._channels(element, channels)
                self._read_traces(element, own, self._transform(element, transform))
            elif element.tag == "trace" and element.get("type") == "penUp":
                self.pen_up_traces += 1
            elif element.tag == "trace":
                text = "".join([element.text or "", *(child.tail or "" for child in element)])
                own = self._channels(element, channels)
                points, others = trace_points(self.path, text, self.lines[element], own)
                if (applied := self._transform(element, transform)) is not None:
                    line = self.lines.get(applied, 1)
                    points = on_canvas(self.path, points, applied, own.names, line)
                self.points[element] = points
                self.other_values += others

    def _transform(self, element: Element, current: Element | None) -> Element | None:
        """Return the `canvasTransform` of an element's context, or else the current one."""
        context: Element | None = element
        seen = set()
        while context is not None and context not in seen:
            seen.add(context)
            if context.tag in _DEFAULTS:
                return None
            referred = self._target(context, "canvasTransformRef", ("canvasTransform",))
            own = context.find("canvasTransform") if context.tag == "context" else None
            if own is not None or referred is not None:
                return referred if own is None else own
            context = self._target(context, "contextRef", ("context",))
        return current

    def _channels(self, element: Element, current: Channels) -> Channels:
        """Return the channels that an element declares or refers to, or else the current ones."""
        seen = set()
        while element.tag != "traceFormat":
            if element.tag in _DEFAULTS:
                return Channels()
            if element in seen:
                self._refuse(element, "the context refers to itself")
            seen.add(element)
            source = next((e for e in self._sources(element) if e is not None), None)
            if source is None:
                return current
            element = source
        regular = element.findall("channel") + element.findall("regularChannels/channel")
        every = regular + element.findall("intermittentChannels/channel")
        names = tuple(channel.get("name", "").upper() for channel in every)
        against = (n for n, c in zip(names, every, strict=True) if c.get("orientation") == "-ve")
        return Channels(names, len(regular), frozenset(against))

    def _sources(self, element: Element) -> Iterator[Element | None]:
        """Yield the elements that may define an element's trace format, by precedence."""
        if element.tag in ("context", "inkSource"):
            for tag in ("traceFormat", "inkSource"):
                yield element.find(tag)
                yield self._target(element, f"{tag}Ref", (tag,))
        yield self._target(element, "contextRef", ("context",))

    def _strokes(self, element: Element, seen: set[Element]) -> list[tuple[Element, Array]]:
        """List the traces that an element holds or refers to, each with its selected points."""
        if element.tag == "trace":
            return [(element, self.points[element])] if element in self.points else []
        if element in seen:
            self._refuse(element, "the group shows itself, or is shown twice in one drawing")
        seen.add(element)
        shown = self._target(element, "traceDataRef", _INK)
        if shown is None:
            parts = [child for child in element if child.tag in _INK]
        elif (span := self._span(element, shown)) is None:
            parts = [shown]
        elif shown.tag == "trace":
            return [(trace, points[span]) for trace, points in self._strokes(shown, seen)]
        else:
            parts = [child for child in shown if child.tag in _INK][span]
        return [stroke for part in parts for stroke in self._strokes(part, seen)]

    def _span(self, view: Element, shown: Element) -> slice | None:
        """Convert a view's `from` and `to` into a slice of a trace's points or a group's members.

        Both count from 1 and are inclusive. None selects everything.
        """
        ends = view.get("from", ""), view.get("to", "")
        if not any(ends) or shown.get("type") == "penUp":
            return None
        if ":" in "".join(ends) or "traceDataRef" in shown.attrib:
            self._refuse(view, "from and to are read only for one trace or one level of a group")
        is_trace = shown in self.points
        size = len(self.points[shown]) if is_trace else sum(c.tag in _INK for c in shown)
        first = count(self.path, ends[0] or "1", self.lines[view])
        last = count(self.path, ends[1] or str(size), self.lines[view])
        if not 1 <= first <= last <= size:
            self._refuse(view, f"the view runs from {first} to {last}, but there are {size}")
        return slice(first - 1, last)


def _parse(path: Path) -> tuple[Element, dict[Element, int]]:
    """Parse the XML; return its root, without namespace prefixes, and each element's line."""
    parser, builder, lines = expat.ParserCreate(), TreeBuilder(), dict[Element, int]()

    def start(tag: str, attributes: dict[str, str]) -> None:
        plain = {_local(name): value for name, value in attributes.items()}
        lines[builder.start(_local(tag), plain)] = parser.CurrentLineNumber

    def refuse_entity(name: str, *_: object) -> None:
        cause = f"the DTD entity {name[:40]} is not expanded; write its text in its place"
        raise broken(path, cause, parser.CurrentLineNumber)

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda tag: builder.end(_local(tag))
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
    text = _read_xml(path).lstrip("\ufeff").rstrip("\x1a")
    try:
        parser.Parse(text.translate(_HIDE_STRAYS) if STRAY_BYTE.search(text) else text, True)
    except expat.ExpatError as error:
        raise broken(path, f"expected XML: {expat.ErrorString(error.code)}", error.lineno) from None
    root = builder.close()
    if root.tag != "ink":
        raise broken(path, f"expected the element ink, got {root.tag[:40]}", lines[root])
    return root, lines


def _read_xml(path: Path) -> str:
    """Read the text, by default in the encoding that its declaration states."""
    check_size(path, path.stat().st_size)
    data = path.read_bytes()
    declared = _DECLARATION.match(data)
    encoding = webencodings.lookup(declared[1].decode()) if declared else None
    return decode(path, data, encoding.codec_info.name if encoding else "utf-8")


def _local(name: str) -> str:
    return name.rpartition(":")[2]


def _label(element: Element) -> str | None:
    return _annotation(element, _LABEL_TYPES)


def _writers(element: Element, inherited: str | None) -> Iterator[tuple[Element, str | None]]:
    """Pair an element, and each group in it, with its own writer or else its parent's."""
    writer = _annotation(element, _WRITER_TYPES) or inherited
    yield element, writer
    for group in element:
        if group.tag in _GROUPS:
            yield from _writers(group, writer)


def _annotation(element: Element, types: tuple[str, ...]) -> str | None:
    texts = {
        note.get("type", "").lower(): text
        for note in reversed(element.findall("annotation"))
        if (text := (note.text or "").strip())
    }
    return next((texts[kind] for kind in types if kind in texts), None)


def _finest_labelled(parent: Element) -> Iterator[Element]:
    for group in parent:
        if group.tag in _GROUPS:
            finer = list(_finest_labelled(group))
            yield from finer or ([group] if _label(group) is not None else [])
