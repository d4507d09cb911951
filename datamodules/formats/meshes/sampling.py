"""Points that stand for a mesh."""

import numpy as np

from ...core.samples import Array
from ..cloud import Cloud


def sample_surface(cloud: Cloud, points: int) -> Array:
    """Sample a mesh evenly by area, the same way each time. With no area, return its vertices."""
    assert cloud.faces is not None
    corners = cloud.points[cloud.faces]
    corners = corners[np.isfinite(corners).all(axis=(1, 2))]
    edges = corners[:, 1:] - corners[:, :1]
    reach = np.sqrt(np.abs(np.linalg.det(edges @ edges.transpose(0, 2, 1)))).cumsum()
    if not len(reach) or not 0 < reach[-1] < np.inf:
        return np.unique(corners.reshape(-1, cloud.points.shape[1]), axis=0)
    faces = np.searchsorted(reach, (np.arange(points) + 0.5) / points * reach[-1])
    shares = np.random.default_rng(0).dirichlet(np.ones(3), points)
    surface: Array = np.einsum("pc,pcd->pd", shares, corners[faces])
    return surface
