# TSLSTM on the raw sequences.
model:
  class_path: TSLSTM
  init_args:
    lr: 0.01
    normalize: standardize
