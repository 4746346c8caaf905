# Linear RVSML with DTW.
model:
  class_path: LinearRVSML
  init_args:
    measure:
      class_path: DTW
data:
  init_args:
    val_fraction: 0
trainer:
  max_epochs: 20
plain: false
