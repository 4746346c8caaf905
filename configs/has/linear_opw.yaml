# Linear RVSML with OPW, fitted on the whole training set.
model:
  class_path: LinearRVSML
  init_args:
    measure:
      class_path: OPW
      init_args:
        lambda1: 50
        lambda2: 0.1
        sigma: 12
    virtual:
      class_path: TemporalStructure
      init_args:
        length: 4
    beta: 0.0001
    start: uniform
    normalize: none
trainer:
  max_epochs: 20
