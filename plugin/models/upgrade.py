"""Bringing the description in an older model file or checkpoint to today's form."""

from typing import Any


def upgrade_description(description: dict[str, Any]) -> dict[str, Any]:
    """Add, in place, the settings that an older file lacks, with the values that it ran with."""
    encoding = description.get("encoding") or {}
    settings = encoding.get("settings") or {}
    if text_encoding := (encoding.get("split") or {}).get("text_encoding"):
        settings.setdefault("text_encoding", text_encoding)
    encoder = settings.get("encoder") or {}
    if encoder.get("type") in ("ShapeEncoder", "StrokeEncoder"):
        encoder.setdefault("size_feature", False)
    categories = settings.get("categories")
    if categories and all(isinstance(texts, list) for texts in categories.values()):
        # Such a file does not say whether training had empty cells, so they stay allowed.
        seen = {name: ["", *texts] for name, texts in categories.items()}
        settings.setdefault("seen_categories", seen)
    if {"threshold", "invert"} <= settings.keys():  # images, or a user's subclass of them
        settings.setdefault("pixel_range", "full")
    return description
