# Linear RVSML with DTW and large-margin virtual sequences.
model:
  class_path: LinearRVSML
  init_args:
    measure:
      class_path: DTW
    virtual:
      class_path: LargeMargin
    beta: 1.0e-05
    normalize: standardize
trainer:
  max_epochs: 20
