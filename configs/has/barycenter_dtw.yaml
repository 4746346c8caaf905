# Linear RVSML with DTW and barycenter virtual sequences.
model:
  class_path: LinearRVSML
  init_args:
    measure:
      class_path: DTW
    virtual:
      class_path: Barycenter
      init_args:
        length: 20
    beta: 1.0e-05
    normalize: standardize
trainer:
  max_epochs: 20
