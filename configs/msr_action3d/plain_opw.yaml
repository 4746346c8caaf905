# OPW without learning.
model:
  class_path: PlainDistance
  init_args:
    measure:
      class_path: OPW
      init_args:
        lambda1: 50
        lambda2: 0.1
        sigma: 1
data:
  init_args:
    features: [pair_directions]
    val_fraction: null
