# Every recipe for NTU RGB+D starts from these settings.
data:
  class_path: lightning_rvsml.data.NTU
  init_args:
    val_fraction: 0.05
