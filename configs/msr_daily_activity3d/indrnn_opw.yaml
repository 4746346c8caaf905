# IndRNN on sequences encoded by linear RVSML with OPW.
model:
  class_path: IndRNN
  init_args:
    rvsml:
      class_path: LinearRVSML
      init_args:
        measure:
          class_path: OPW
          init_args:
            lambda1: 10
            lambda2: 0.1
            sigma: 12
        beta: 100.0
    rvsml_epochs: 5
    normalize: rescale
    lr: 0.01
