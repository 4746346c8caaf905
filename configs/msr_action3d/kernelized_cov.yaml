# KernelizedCOV on the raw sequences.
model:
  class_path: KernelizedCOV
data:
  class_path: MSRAction3D
  init_args:
    features: [joints, velocity, acceleration]
    val_fraction: 0
