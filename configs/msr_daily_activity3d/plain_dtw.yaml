# DTW without learning.
model:
  class_path: PlainDistance
  init_args:
    measure:
      class_path: DTW
data:
  class_path: MSRDailyActivity3D
  init_args:
    features: [relative_positions]
    l2_normalize: true
