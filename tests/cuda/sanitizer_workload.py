"""What compute-sanitizer watches: steps of a small U-Net, and the self-check of every variant."""

import cuda_target
import torch
from cuda_target import DEVICE
from stage_compile import chosen_variants
from stage_process import is_tiny
from stage_sanitizer import FINISHED

import sparselight as sl
from sparselight.configs import compose
from sparselight.ops.cuda import driver, library


def unet_step(side, widths, half):
    spec = compose("network=unet", f"network.widths={widths}", "network.depth=1").network
    network = sl.build_network(spec, in_channels=3, dim=3, num_classes=4).to(DEVICE)
    coords = (torch.rand(2, side, side, side) < 0.2).nonzero().to(DEVICE)
    x = sl.SparseTensor(torch.randn(len(coords), 3).to(DEVICE), coords)
    with torch.autocast(DEVICE.type, torch.float16, enabled=half):
        loss = network(x).features.float().square().mean()
    loss.backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())
    print(f"A U-Net step on {len(coords)} sites in {'float16' if half else 'float32'} has run.")


def main(tiny):
    cuda_target.start()
    torch.manual_seed(0)
    side, widths = (4, [4, 8]) if tiny else (16, [16, 32, 64, 128])
    with cuda_target.on_device():
        for half in [True] if tiny else [True, False]:
            unet_step(side, widths, half)
    variants = chosen_variants(driver.architecture(DEVICE), tiny)
    for variant in variants:
        assert library.load(variant, DEVICE), variant
    print(f"The self-checks of {len(variants)} variants have run.")
    print(FINISHED)


if __name__ == "__main__":
    main(is_tiny())
