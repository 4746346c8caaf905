# Linear RVSML with DTW, fitted on the whole training set.
model:
  class_path: LinearRVSML
  init_args:
    measure:
      class_path: DTW
    virtual:
      class_path: TemporalStructure
      init_args:
        length: 4
    beta: 30
    normalize: center
trainer:
  max_epochs: 20
