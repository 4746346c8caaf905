# Every recipe for HAS starts from these settings.
data:
  class_path: lightning_rvsml.data.HAS
  init_args:
    val_fraction: 0
