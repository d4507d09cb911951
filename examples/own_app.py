"""A Hydra app of one's own that borrows sparselight's groups: python own_app.py network=vgg"""

import hydra
from omegaconf import DictConfig

import sparselight as sl


@hydra.main(config_path=".", config_name="own_app", version_base="1.3")
def main(config: DictConfig) -> None:
    print(sl.build_network(config.network, in_channels=1, dim=3, num_classes=config.classes))


if __name__ == "__main__":
    main()
