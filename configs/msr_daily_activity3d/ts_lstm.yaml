# TSLSTM on the raw sequences.
model:
  class_path: TSLSTM
  init_args:
    lr: 0.01
    normalize: standardize
data:
  class_path: MSRDailyActivity3D
  init_args:
    features: [joints, velocity, acceleration]
    val_fraction: 0
