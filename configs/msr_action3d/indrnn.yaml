# IndRNN on the raw sequences.
model:
  class_path: IndRNN
  init_args:
    lr: 0.01
    normalize: rescale
