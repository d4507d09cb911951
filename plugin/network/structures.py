"""Steps that take other steps as their arguments."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from sparselight.ops.geometry import format_size, whole_number

from .. import nn
from .place import Built, Flow, Place


def sequential(place: Place, layers: Any) -> Built:
    return place.build(layers)


def residual(place: Place, layers: Any, shortcut: Any = None) -> Built:
    body = place.build(layers)
    if shortcut is None:
        module, flow = None, place.flow
    else:
        module, flow = place.at("shortcut").build(shortcut)
    _check_alike([flow, body.flow], "; give `residual` a `shortcut` that matches its layers")
    if flow.channels != body.flow.channels:
        projection = place.at("shortcut", flow).build(
            {"linear": {"out_channels": body.flow.channels, "bias": False}}
        )
        module = projection.module if module is None else nn.Sequential(module, projection.module)
    return Built(nn.Residual(body.module, module), body.flow)


def concat(place: Place, branches: Any) -> Built:
    modules, flows = zip(*_branches(place, branches), strict=True)
    return Built(nn.Concat(*modules), _joined(flows))


def add(place: Place, branches: Any = None) -> Built:
    if branches is None:
        return Built(nn.Add(), _added(_members(place)))
    modules, flows = zip(*_branches(place, branches), strict=True)
    return Built(nn.Sum(*modules), _added(flows))


def branches(place: Place, branches: Any) -> Built:
    modules, flows = zip(*_branches(place, branches), strict=True)
    return Built(nn.Branches(*modules), replace(place.flow, kind="list", branches=flows))


def join(place: Place) -> Built:
    return Built(nn.Join(), _joined(_members(place)))


def union(place: Place) -> Built:
    _check_alike(_members(place))
    return Built(nn.Union(), place.flow)


def on_features(place: Place, layers: Any) -> Built:
    module, flow = replace(place, flow=replace(place.flow, kind="vector")).build(layers)
    return Built(nn.OnFeatures(module), replace(place.flow, channels=flow.channels))


def unet(place: Place, channels: Any, encode: Any, down: Any, up: Any, decode: Any = None) -> Built:
    widths = place.value(channels)
    if not isinstance(widths, list) or not widths:
        raise ValueError(f"unet's channels must list a width for each level, got {widths!r}")
    steps = {"encode": encode, "down": down, "up": up, "decode": decode}
    parts: dict[str, list[Any]] = {role: [] for role in steps}

    def build(role: str, level: int, flow: Flow) -> Flow:
        scope = place.scope.with_value("channels", whole_number("channels", widths[level]))
        built = replace(place.at(role, flow), scope=scope).build(steps[role])
        parts[role].append(built.module)
        return built.flow

    skips = [build("encode", 0, place.flow)]
    for level in range(1, len(widths)):
        skips.append(build("encode", level, build("down", level, skips[-1])))
    flow = skips.pop()
    for level in reversed(range(len(skips))):
        flow = build("decode", level, _joined([skips[level], build("up", level, flow)]))
    module = nn.UNet(parts["encode"], parts["down"], parts["up"][::-1], parts["decode"][::-1])
    return Built(module, flow)


def vae(place: Place, latent: Any, encode: Any, channels: Any, grow: Any) -> Built:
    latent, widths, size = place.value(latent), place.value(channels), place.flow.size
    if not isinstance(widths, list) or len(widths) < 2:
        raise ValueError(
            f"vae's channels must list the first grid's width and each level's, got {widths!r}"
        )
    factor = 2 ** (len(widths) - 1)
    if not size or any(side % factor for side in size):
        raise ValueError(f"this vae needs a grid whose sides are multiples of {factor}, got {size}")
    encoder, code = place.at("encode").build(
        [encode, {"linear": 2 * whole_number("latent", latent)}]
    )
    if code.kind != "vector":
        raise ValueError("vae's encode must end with flatten or a global pool")
    first = [side // factor for side in size]
    steps = [{"linear": widths[0] * math.prod(first)}, "relu", {"unflatten": first}]
    seed, flow = replace(place, flow=replace(code, channels=latent)).build(steps)
    levels, flow = [], replace(flow, kind="sparse")
    for width in widths[1:]:
        wanted = tuple(2 * side for side in flow.size or ())
        level = replace(
            place.at("grow", flow), scope=place.scope.with_value("channels", width)
        ).build(grow)
        levels.append(level)
        flow = level.flow
        if flow.size != wanted:
            raise ValueError(f"vae's grow must double the size to {wanted}, but gives {flow.size}")
    modules, gated = [level.module for level in levels], [level.flow.channels for level in levels]
    return Built(nn.VAE(encoder, seed, modules, gated, latent, place.flow.channels), place.flow)


STRUCTURES: dict[str, Callable[..., Built]] = {
    structure.__name__: structure
    for structure in (
        sequential,
        residual,
        concat,
        add,
        branches,
        join,
        union,
        on_features,
        unet,
        vae,
    )
}


def _branches(place: Place, written: Any) -> list[Built]:
    steps, place = place.follow(written)
    if not isinstance(steps, list | tuple) or not steps:
        raise ValueError(f"expected a list of branches, got {steps!r}")
    return [place.at(index).build(step) for index, step in enumerate(steps)]


def _members(place: Place) -> tuple[Flow, ...]:
    if place.flow.kind != "list":
        raise ValueError("this step takes the list that `branches` gives, but here is one value")
    return place.flow.branches


def _added(flows: Sequence[Flow]) -> Flow:
    _check_alike(flows)
    widths = [flow.channels for flow in flows]
    if len(set(widths)) > 1:
        raise ValueError(f"branches to add must have the same width, got {widths}")
    return flows[0]


def _joined(flows: Sequence[Flow]) -> Flow:
    _check_alike(flows)
    return replace(flows[0], channels=sum(flow.channels for flow in flows))


def _check_alike(flows: Sequence[Flow], advice: str = "") -> None:
    kinds = {flow.kind for flow in flows} - {None}
    if len(kinds) > 1:
        raise ValueError(f"the branches give different kinds of value: {sorted(map(str, kinds))}")
    for what in ("stride", "size"):
        known = [value for flow in flows if (value := getattr(flow, what)) is not None]
        if len(set(known)) > 1:
            listed = " and ".join(map(format_size, known))
            raise ValueError(f"the branches have different {what}s, {listed}{advice}")
