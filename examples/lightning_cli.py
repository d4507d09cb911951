"""sparselight under LightningCLI: python lightning_cli.py fit --config lightning_cli.yaml"""

from lightning.pytorch.cli import LightningCLI

from sparselight.datamodules import DataModule
from sparselight.tasks import Task

if __name__ == "__main__":
    LightningCLI(
        Task,
        DataModule,
        subclass_mode_model=True,
        subclass_mode_data=True,
        auto_configure_optimizers=False,  # the task takes its optimizer and scheduler itself
    )
