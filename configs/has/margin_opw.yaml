# Linear RVSML with OPW and large-margin virtual sequences.
model:
  class_path: LinearRVSML
  init_args:
    measure:
      class_path: OPW
      init_args:
        lambda1: 50
        lambda2: 0.1
        sigma: 12
        cost_scale: 0.025
    virtual:
      class_path: LargeMargin
    beta: 1.0e-05
    normalize: standardize
trainer:
  max_epochs: 20
