# Every recipe for MSR Action3D starts from these settings.
data:
  class_path: lightning_rvsml.data.MSRAction3D
  init_args:
    features: [joints, velocity, acceleration]
    val_fraction: 0
