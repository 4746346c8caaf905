# TSLSTM on sequences encoded by linear RVSML with DTW.
model:
  class_path: TSLSTM
  init_args:
    rvsml:
      class_path: LinearRVSML
      init_args:
        measure:
          class_path: DTW
        beta: 0.01
    rvsml_epochs: 5
    normalize: rescale
    l2_normalize: true
    lr: 0.01
