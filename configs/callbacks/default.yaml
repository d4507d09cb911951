defaults: [checkpoints, sanitation, guard, confusion, value_plots, samples, scan_views, progress]
