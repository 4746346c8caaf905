# Every recipe for Northwestern-UCLA starts from these settings.
data:
  class_path: lightning_rvsml.data.NorthwesternUCLA
  init_args:
    val_fraction: 0
