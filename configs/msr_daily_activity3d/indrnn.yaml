# IndRNN on the raw sequences.
model:
  class_path: IndRNN
  init_args:
    lr: 0.003
    normalize: standardize
data:
  class_path: MSRDailyActivity3D
  init_args:
    features: [joints, velocity, acceleration]
    val_fraction: 0
