# HardTriplet on frames. Give data, or put a plain recipe first for its data and measure.
model:
  class_path: DeepBaseline
  init_args:
    loss:
      class_path: HardTriplet
    encoder:
      class_path: MLPEncoder
      init_args:
        width: 256
