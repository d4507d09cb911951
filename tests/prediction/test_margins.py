"""The margin of a scan's tiles follows the network, and a model keeps it."""

import json

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import sparselight as sl
from las_files import saved, terrain
from sparselight.cli import main
from sparselight.datamodules import ScanEncoder, Scans, VoxelEncoder

DILATION = 45


def train(folder, *words):
    """Briefly, a network whose one window reaches `DILATION` voxels, on a long, flat strip."""
    scan = terrain(2000, 300, 4)
    scan.z = np.zeros(2000)
    window = f"{{submanifold_conv:{{out_channels:8,dilation:{DILATION}}}}}"
    words += ("data=scans", f"data.path={saved(scan, folder / 'a.las')}", "task=segmentation")
    words += ("network=unet", f"network.layers=[{window},{{linear:4}}]", "data.crop_size=null")
    words += ("data.encoder.voxel_size=1", "data.features=[intensity]", "data.crops_per_scan=1")
    words += ("trainer.max_epochs=1", "trainer.accelerator=cpu", f"data.cache_dir={folder}/cache")
    assert (
        main(["train", *words, "callbacks=[checkpoints,sanitation]", f"hydra.run.dir={folder}/run"])
        == 0
    )
    return folder / "run/model.safetensors"


@pytest.mark.usefixtures("small_pieces")
def test_tiles_see_as_far_as_the_network_in_a_new_model_and_an_older_one(tmp_path):
    model = train(tmp_path)
    with safe_open(model, "pt") as file:
        metadata = file.metadata()
    encoding = json.loads(metadata["encoding"])
    margin = encoding.pop("tile_margin", None)
    save_file(load_file(model), "older.safetensors", metadata | {"encoding": json.dumps(encoding)})
    whole = sl.Predictor(model)("a.las").probabilities
    for path in (model, "older.safetensors"):
        tiled = sl.Predictor(path, settings={"tile_points": 1000})
        assert len(tiled.data.input_from_file(tmp_path / "a.las").samples) > 1
        np.testing.assert_allclose(tiled("a.las").probabilities, whole, atol=1e-5)
    assert margin == DILATION + 1


def test_a_margin_that_training_was_given_stays_until_another_is(tmp_path):
    model = train(tmp_path, "data.tile_margin=7")
    assert sl.Predictor(model).data.tile_margin == 7
    assert sl.Predictor(model, settings={"tile_margin": 9}).data.tile_margin == 9


def margin_of(network, encoder=None):
    from sparselight.prediction.margins import fit_tiles

    fit_tiles(data := Scans(encoder=encoder or VoxelEncoder()), network)
    return data.tile_margin


def test_strides_and_heights_count_and_the_network_stays_as_it_was():
    def network(channels):
        wide = sl.nn.SubmanifoldConv(channels, 2, dim=3, dilation=20)
        return sl.nn.Sequential(sl.nn.MaxPool(4), wide, sl.nn.BatchNorm(2))

    plain = network(1)
    before = {name: value.clone() for name, value in plain.state_dict().items()}
    assert 4 * 20 < margin_of(plain) <= 4 * 20 + 4
    assert all(layer.training for layer in plain.modules())
    torch.testing.assert_close(plain.state_dict(), before)
    assert margin_of(network(5), ScanEncoder(heights=[8])) == margin_of(plain) + 2 * 8


@pytest.mark.parametrize("library", ["spconv", "minkowski"])
def test_the_layers_of_a_stand_in_count_too(library):
    from sparselight.compat import minkowski, spconv

    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            if library == "spconv":
                self.layer = spconv.SubMConv3d(1, 2, 3, dilation=DILATION)
            else:
                self.layer = minkowski.MinkowskiConvolution(1, 2, 3, dilation=DILATION, dimension=3)

        def forward(self, x):
            coords = x.coords.int()
            if library == "spconv":
                return self.layer(spconv.SparseConvTensor(x.features, coords, [2000, 2, 2], 1))
            return self.layer(minkowski.SparseTensor(x.features, coords))

    assert margin_of(Network()) == DILATION + 1
