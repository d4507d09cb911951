"""A Hydra app of one's own that borrows sparselight's groups: python own_app.py network=resnet"""

import hydra
from hydra.utils import instantiate
from omegaconf import DictConfig


@hydra.main(config_path=".", config_name="own_app", version_base="1.3")
def main(config: DictConfig) -> None:
    data = instantiate(config.data)
    network = instantiate(
        config.network, in_channels=data.in_channels, dim=data.dim, num_classes=data.num_classes
    )
    task = instantiate(
        config.task,
        network=network,
        optimizer=instantiate(config.optimizer, _partial_=True),
        scheduler=instantiate(config.scheduler, _partial_=True) if config.scheduler else None,
    )
    callbacks = list(instantiate(config.callbacks).values())
    trainer = instantiate(config.trainer, callbacks=callbacks, logger=instantiate(config.logger))
    trainer.fit(task, data)
    trainer.test(task, data, ckpt_path="best")


if __name__ == "__main__":
    main()
