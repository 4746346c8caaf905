# KernelizedCOV on the raw sequences.
model:
  class_path: KernelizedCOV
  init_args:
    bandwidth: 4
    normalize: rescale
    normalize_each: true
    penalty: 1.0e+7
data:
  class_path: MSRAction3D
  init_args:
    features: [joints, velocity, acceleration]
    smoothing: 1.5
    val_fraction: 0
