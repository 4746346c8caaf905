# IndRNN on the raw sequences.
model:
  class_path: IndRNN
data:
  class_path: MSRAction3D
  init_args:
    features: [joints, velocity, acceleration]
    val_fraction: 0
