# OPW without learning.
model:
  class_path: PlainDistance
  init_args:
    measure:
      class_path: OPW
      init_args:
        lambda1: 10
        lambda2: 0.1
        sigma: 12
data:
  init_args:
    features: [relative_positions]
    l2_normalize: true
    val_fraction: null
