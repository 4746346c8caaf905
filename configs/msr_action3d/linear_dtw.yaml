# Linear RVSML with DTW; m and beta are chosen on 30% of the training set.
model:
  class_path: LinearRVSML
  init_args:
    measure:
      class_path: DTW
    normalize: rescale
    select: true
    select_lengths: [2, 4, 8]
    select_betas: [0.01, 0.1, 1.0, 10.0, 100.0]
data:
  init_args:
    features: [pair_directions]
trainer:
  max_epochs: 10
