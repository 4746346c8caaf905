# KernelizedCOV on sequences encoded by linear RVSML with DTW.
model:
  class_path: KernelizedCOV
  init_args:
    rvsml:
      class_path: LinearRVSML
      init_args:
        measure:
          class_path: DTW
        beta: 0.01
    rvsml_epochs: 5
    normalize: rescale
    bandwidth: 8
    normalize_each: true
    penalty: 1.0e+7
data:
  init_args:
    smoothing: 2
