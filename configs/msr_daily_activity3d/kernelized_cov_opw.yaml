# KernelizedCOV on sequences encoded by linear RVSML with OPW.
model:
  class_path: KernelizedCOV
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
    bandwidth: 8
    normalize_each: true
    penalty: 1.0e+7
data:
  init_args:
    smoothing: 2
