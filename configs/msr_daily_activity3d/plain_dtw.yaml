# DTW without learning.
model:
  class_path: PlainDistance
  init_args:
    measure:
      class_path: DTW
data:
  init_args:
    features: [relative_positions]
    l2_normalize: true
    val_fraction: null
