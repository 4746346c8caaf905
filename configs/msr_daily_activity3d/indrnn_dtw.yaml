# IndRNN on sequences encoded by linear RVSML with DTW.
model:
  class_path: IndRNN
  init_args:
    rvsml:
      class_path: LinearRVSML
      init_args:
        measure:
          class_path: DTW
        beta: 1.0
    rvsml_epochs: 5
    normalize: rescale
    lr: 0.01
