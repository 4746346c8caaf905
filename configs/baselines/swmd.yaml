# SWMD with uniform weights. Give data, or put a plain recipe first for its data and measure.
model:
  class_path: LinearBaseline
  init_args:
    method:
      class_path: SWMD
