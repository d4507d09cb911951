"""Bringing a stored trial record to today's form. All other code assumes that form."""

from typing import Any

# Records without `without` were written when the packaged sections had these names in them.
_FIRST_NAMES = {
    "callbacks": "best confusion count distribution enable_version_counter every_n_epochs filename "
    "fixed guard half last learning_rate levels mode monitor noise progress refresh_rate samples "
    "sanitation save_on_train_epoch_end seed",
    "data": "amount axes batch_size building cache_dir channels classes columns crop_size "
    "crops_per_scan dataset degrees encoder extent feature_mean feature_std features flip ground "
    "invert jitter label label_map max_sites num_workers path per_axis rotate scale shear shift "
    "size split_seed stretch surface_points test test_fraction threshold train transforms val "
    "val_fraction vegetation votes voxel_size voxels",
    "inspect": "compare counters timers",
    "logger": "default_hp_metric name version",
    "network": "act block compression conv depth depths down dropout extras final_pool first "
    "first_stride growth head_kernel head_width hidden init kernel_size latent levels lrn_size "
    "norm padding pool pool_size pool_stride preactivation stage stem_width up width widths",
    "optimizer": "lr momentum nesterov weight_decay",
    "scheduler": "cycle_momentum eta_min gamma max_lr pct_start",
    "task": "beta class_weights feature_weight label_smoothing site_weight",
    "trainer": "accelerator accumulate_grad_batches check_val_every_n_epoch devices "
    "enable_model_summary enable_progress_bar fast_dev_run gradient_clip_val limit_test_batches "
    "limit_train_batches limit_val_batches log_every_n_steps max_epochs max_steps "
    "num_sanity_val_steps precision",
}


def upgrade_record(record: dict[str, Any]) -> dict[str, Any]:
    """Give an early record a `without`: any key of its time that its config lacks was taken out."""
    if not record or "without" in record:
        return record
    patterns = [
        f"{section}.{between}{name}"
        for section, names in _FIRST_NAMES.items()
        for name in names.split()
        for between in ("", "*.")
    ]
    return record | {"without": ["*._target_", *patterns]}
