defaults: [checkpoints, sanitation, guard, confusion, samples, progress]
