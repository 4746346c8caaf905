# The ensemble with its defaults.
model:
  class_path: EnsembleRVSML
data:
  class_path: HAS
  init_args:
    val_fraction: 0
