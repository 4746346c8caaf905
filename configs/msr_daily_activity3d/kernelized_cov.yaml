# KernelizedCOV on the raw sequences.
model:
  class_path: KernelizedCOV
  init_args:
    bandwidth: 16
    normalize: standardize
data:
  class_path: MSRDailyActivity3D
  init_args:
    features: [joints, velocity, acceleration]
    val_fraction: 0
