# IndRNN on the raw sequences.
model:
  class_path: IndRNN
  init_args:
    lr: 0.01
    normalize: rescale
data:
  class_path: MSRAction3D
  init_args:
    features: [joints, velocity, acceleration]
    val_fraction: 0
