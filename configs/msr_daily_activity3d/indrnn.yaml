# IndRNN on the raw sequences.
model:
  class_path: IndRNN
  init_args:
    lr: 0.003
    normalize: standardize
