# Linear RVSML with OPW, on features that validate better than the relative positions.
model:
  class_path: LinearRVSML
  init_args:
    measure:
      class_path: OPW
      init_args:
        lambda1: 10
        lambda2: 0.1
        sigma: 12
    normalize: center
    virtual:
      class_path: TemporalStructure
      init_args:
        length: 4
    beta: 1
data:
  init_args:
    features: [pair_directions]
trainer:
  max_epochs: 3
