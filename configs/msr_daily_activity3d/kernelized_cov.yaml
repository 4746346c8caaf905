# KernelizedCOV on the raw sequences.
model:
  class_path: KernelizedCOV
  init_args:
    bandwidth: 4
    normalize: standardize
    normalize_each: true
    penalty: 1.0e+7
data:
  class_path: MSRDailyActivity3D
  init_args:
    features: [joints, velocity, acceleration]
    smoothing: 2
    val_fraction: 0
