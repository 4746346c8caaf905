# DTW without learning.
model:
  class_path: PlainDistance
  init_args:
    measure:
      class_path: DTW
data:
  class_path: ChaLearn
  init_args:
    features: [joints, velocity]
