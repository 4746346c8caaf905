# KernelizedCOV on sequences encoded by linear RVSML with DTW.
model:
  class_path: KernelizedCOV
  init_args:
    rvsml:
      class_path: LinearRVSML
      init_args:
        measure:
          class_path: DTW
    rvsml_epochs: 5
    normalize: rescale
data:
  class_path: MSRAction3D
  init_args:
    features: [joints, velocity, acceleration]
    val_fraction: 0
