# Every recipe for ChaLearn starts from these settings.
data:
  class_path: lightning_rvsml.data.ChaLearn
  init_args:
    features: [joints, velocity]
    val_fraction: 0
