# DTW without learning.
model:
  class_path: PlainDistance
  init_args:
    measure:
      class_path: DTW
data:
  init_args:
    val_fraction: null
