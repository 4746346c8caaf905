# KernelizedCOV on the raw sequences.
model:
  class_path: KernelizedCOV
  init_args:
    bandwidth: 64
    normalize: rescale
data:
  class_path: MSRAction3D
  init_args:
    features: [joints, velocity, acceleration]
    val_fraction: 0
