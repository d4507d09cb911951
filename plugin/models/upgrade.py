"""Bringing the description in an older model file or checkpoint to today's form."""

from typing import Any

_LATER_KEYS = ("task_settings", "decoder", "heads", "modules", "unregistered_task")
_FIRST_TASKS = ("classification", "segmentation", "vae")


def upgrade_description(description: dict[str, Any]) -> dict[str, Any]:
    """Add, in place, the settings that an older file lacks, with the values that it ran with."""
    if "modules" not in description and description.get("task") not in _FIRST_TASKS:
        description["task"] = None  # whatever name a user's class gave itself
    for key in _LATER_KEYS:
        description.setdefault(key, None)
    encoding = description.get("encoding") or {}
    settings = encoding.get("settings") or {}
    if text_encoding := (encoding.get("split") or {}).get("text_encoding"):
        settings.setdefault("text_encoding", text_encoding)
    encoder = settings.get("encoder") or {}
    if encoder.get("type") in ("ShapeEncoder", "StrokeEncoder"):
        encoder.setdefault("size_feature", False)
    if encoding.get("kind") == "scans" or "any_sensor" in settings:
        settings["any_sensor"] = bool(settings.get("any_sensor"))
    if settings.get("features"):
        settings.setdefault("categories", {})
    categories = settings.get("categories")
    if categories and all(isinstance(texts, list) for texts in categories.values()):
        # Such a file does not say whether training had empty cells, so they stay allowed.
        seen = {name: ["", *texts] for name, texts in categories.items()}
        settings.setdefault("seen_categories", seen)
    if {"threshold", "invert"} <= settings.keys():  # images, or a user's subclass of them
        settings.setdefault("pixel_range", "full")
    return description
