"""What the stand-in's modules say when they are asked for a name that they lack."""

from collections.abc import Callable, Sequence

from sparselight.utils.missing_names import missing_name

__all__ = ["refusing_other_names"]

_REPLACEMENTS = {
    "get_indice_pairs get_indice_pairs_implicit_gemm": (
        "a layer with an indice_key, and its output's indice_dict[key].indice_pairs"
    ),
    "indice_conv indice_subm_conv indice_inverse_conv implicit_gemm": (
        "a convolution layer, or sparselight.ops.conv and its relatives"
    ),
    "indice_maxpool indice_maxpool_implicit_gemm indice_avgpool_implicit_gemm": (
        "a pooling layer, or sparselight.ops.max_pool and avg_pool"
    ),
    "ImplicitGemmIndiceData": "IndiceData, which also has pair_fwd and pair_bwd,",
    "VoxelGenerator VoxelGeneratorV2 Point2VoxelGPU2d Point2VoxelGPU3d": "PointToVoxel",
}


def refusing_other_names(module: str, known: Sequence[str]) -> Callable[[str], object]:
    """A module-level `__getattr__` for the module of this name."""

    def refuse(name: str) -> object:
        raise missing_name(module, "spconv", name, known, _REPLACEMENTS)

    return refuse
