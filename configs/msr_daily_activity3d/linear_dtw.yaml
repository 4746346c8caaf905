# Linear RVSML with DTW, on features that validate better than the relative positions.
model:
  class_path: LinearRVSML
  init_args:
    measure:
      class_path: DTW
    normalize: center
    virtual:
      class_path: TemporalStructure
      init_args:
        length: 4
    beta: 0.3
    refresh_every: 0
data:
  init_args:
    features: [pair_directions]
trainer:
  max_epochs: 1
