# Linear RVSML with OPW and barycenter virtual sequences.
model:
  class_path: LinearRVSML
  init_args:
    measure:
      class_path: OPW
      init_args:
        lambda1: 50
        lambda2: 0.1
        sigma: 1
        cost_scale: 0.01
    virtual:
      class_path: Barycenter
      init_args:
        length: 20
    beta: 1.0e-05
    normalize: center
trainer:
  max_epochs: 20
