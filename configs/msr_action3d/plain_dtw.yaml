# DTW without learning.
model:
  class_path: PlainDistance
  init_args:
    measure:
      class_path: DTW
data:
  class_path: MSRAction3D
  init_args:
    features: [pair_directions]
