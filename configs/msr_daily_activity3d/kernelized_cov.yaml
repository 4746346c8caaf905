# KernelizedCOV on the raw sequences.
model:
  class_path: KernelizedCOV
  init_args:
    bandwidth: 4
    normalize: standardize
    normalize_each: true
    penalty: 1.0e+7
data:
  init_args:
    smoothing: 2
